-- Mirrors `Metronome` in tower-weir-rate-limit. It takes one call at a time.
local function metronome()
  local TICK, MAX_SLACK, STALL, LONG_GAP, MIN_CALLS = 1000, 17000, 20000, 100000, 4
  local DUE_US, DUE_PART, SLACK, LAST_COST, UNEVEN_UNTIL = 2, 3, 4, 5, 6
  local shape, ceiling = {}, window(6, 17, math.huge)

  local function is_due_by(schedule, moment)
    return schedule[DUE_US] < moment or (schedule[DUE_US] == moment and schedule[DUE_PART] == 0)
  end

  local function set_due(t, us, part)
    us, part = normal(us, part, t.unit)
    if us < 0 then us, part = 0, 0 end
    t.log[DUE_US], t.log[DUE_PART] = us, part
  end

  function shape.open(t, value)
    local valid, header = ceiling.open(t, value)
    if header then
      local schedule = t.log
      if is_due_by(schedule, t.now) then
        set_due(t, t.now, 0)
      else
        set_due(t, rescale(schedule[DUE_US] - t.now, schedule[DUE_PART], header, t))
      end
      schedule[UNEVEN_UNTIL] = t.now + t.span
    end
    return valid, header
  end

  function shape.fits(t, _, now)
    local schedule, cost = t.log, t.cost
    local even = now >= schedule[UNEVEN_UNTIL] and cost == schedule[LAST_COST] and t.count % cost == 0
    return is_due_by(schedule, now) and (even or ceiling.fits(t, 1, now))
  end

  function shape.charge(t, _, queued)
    local schedule, now, cost, latest = t.log, t.now, t.cost, ceiling.latest(t)
    if cost == 0 then return end
    local due_us, due_part = schedule[DUE_US], schedule[DUE_PART]
    local slack = schedule[SLACK] > 0 and math.min(schedule[SLACK] + TICK - 1, MAX_SLACK) or 0

    if due_us < now then
      local lateness = now - due_us - (due_part > 0 and 1 or 0)
      local catching_up = slack > 0 and latest and is_due_by(schedule, latest)
      local woken = queued and not catching_up
      local has_spare_slack = slack > TICK and lateness < TICK
      local catches_up = (catching_up or (woken and not has_spare_slack))
        and lateness < STALL
        and t.gap_us < LONG_GAP
        and cost * MIN_CALLS <= t.count
      if catches_up then
        if woken and lateness > 2 * TICK and shape.fits(t, 1, now - lateness) then
          slack = math.min(math.max(lateness, slack), 2 * slack)
        end
        slack = math.min(math.max(slack, TICK), MAX_SLACK)
      else
        slack = lateness < slack and math.max(slack - lateness, TICK) or 0
      end
      local earliest = catches_up and now - slack or now
      if due_us < earliest then due_us, due_part = earliest, 0 end
    end

    local stretch_us, rest = normal(0, cost * slack, t.count)
    set_due(t, due_us + t.gap_us + stretch_us, due_part + t.gap_part + rest * 1000)
    schedule[SLACK] = slack > 0 and slack - TICK + 1 or 0

    if cost ~= schedule[LAST_COST] then
      schedule[LAST_COST], schedule[UNEVEN_UNTIL] = cost, latest and latest + t.span or 0
    end
    ceiling.charge(t, 1)
  end

  function shape.refund(t)
    local schedule = t.log
    if ceiling.latest(t) == t.stamp_us then
      set_due(t, schedule[DUE_US] - t.gap_us, schedule[DUE_PART] - t.gap_part)
      if t.cost ~= schedule[LAST_COST] then schedule[UNEVEN_UNTIL] = t.stamp_us + t.span end
    end
    ceiling.refund(t)
  end

  function shape.close(t)
    return ceiling.close(t, t.log[DUE_US] + STALL + 1)
  end

  return shape
end

