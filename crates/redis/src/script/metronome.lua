-- Mirrors `Metronome` in tower-weir-rate-limit. It takes one call at a time.
local function metronome()
  local CARRY, STALL, COARSE_GAP, FEWEST_CALLS = 1000, 3000, 100000, 4
  local DUE_US, DUE_PART, CARRYING, LAST_COST, UNEVEN_UNTIL = 2, 3, 4, 5, 6
  local shape, ceiling = {}, window(6)

  local function is_due_by(beat, moment)
    return beat[DUE_US] < moment or (beat[DUE_US] == moment and beat[DUE_PART] == 0)
  end

  local function set_due(t, us, part)
    us, part = normal(us, part, t.unit)
    if us < 0 then us, part = 0, 0 end
    t.log[DUE_US], t.log[DUE_PART] = us, part
  end

  function shape.open(t, value)
    local sound, header = ceiling.open(t, value)
    if header then
      local beat = t.log
      if is_due_by(beat, t.now) then
        set_due(t, t.now, 0)
      else
        set_due(t, restate(beat[DUE_US] - t.now, beat[DUE_PART], header, t))
      end
      beat[UNEVEN_UNTIL] = t.now + t.span
    end
    return sound, header
  end

  function shape.fits(t)
    local beat, cost = t.log, t.cost
    local even = t.now >= beat[UNEVEN_UNTIL] and cost == beat[LAST_COST] and t.count % cost == 0
    return is_due_by(beat, t.now) and (even or ceiling.fits(t, 1))
  end

  function shape.charge(t, _, from_line)
    local beat, now, cost, latest = t.log, t.now, t.cost, ceiling.latest(t)
    if cost == 0 then return end
    local due_us, due_part = beat[DUE_US], beat[DUE_PART]
    local was_carrying = beat[CARRYING] == 1
    local carries = due_us < now
      and (from_line or (was_carrying and latest and is_due_by(beat, latest)))
      and due_us >= now - STALL
      and t.gap_us < COARSE_GAP
      and cost * FEWEST_CALLS <= t.count
    local carrying = carries or (was_carrying and not is_due_by(beat, now - CARRY))

    -- The beat slips to the present, less whatever carries.
    local earliest = carries and now - CARRY or now
    if due_us < earliest then due_us, due_part = earliest, 0 end
    local stretch = carrying and cost * CARRY * 1000 or 0
    set_due(t, due_us + t.gap_us, due_part + t.gap_part + stretch)
    beat[CARRYING] = carrying and 1 or 0

    if cost ~= beat[LAST_COST] then
      beat[LAST_COST], beat[UNEVEN_UNTIL] = cost, latest and latest + t.span or 0
    end
    ceiling.charge(t, 1)
  end

  function shape.refund(t)
    local beat = t.log
    if ceiling.latest(t) == t.stamp_us then
      set_due(t, beat[DUE_US] - t.gap_us, beat[DUE_PART] - t.gap_part)
      if t.cost ~= beat[LAST_COST] then beat[UNEVEN_UNTIL] = t.stamp_us + t.span end
    end
    ceiling.refund(t)
  end

  function shape.close(t)
    return ceiling.close(t, t.log[DUE_US] + STALL + 1)
  end

  return shape
end

