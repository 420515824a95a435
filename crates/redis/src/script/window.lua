-- Mirrors `Window` in tower-weir-rate-limit. `t.log` is the entry's fields: `lead` of them that
-- belong to the shape, of which the first is the time of writing, and then moment, units, ...
-- `merge_up_to` replaces the usual 1% of the count.
local function window(lead, max_entries, merge_up_to)
  local shape, first, exact, longest = {}, lead + 1, lead + 2 * 17, lead + 2 * max_entries
  local fmod, remove = math.fmod, table.remove

  local function forget_expired(t, span)
    local log = t.log
    while log[first] and t.now - log[first] >= span do
      remove(log, first)
      remove(log, first)
    end
  end

  -- A slice is `t.slice / t.per_us` microseconds. Unlike `%`, `fmod` never rounds.
  local function share_a_slice(t, earlier, later)
    return (later - earlier) * t.per_us <= fmod(fmod(later, t.slice) * t.per_us, t.slice)
  end

  function shape.open(t, value)
    if not value then
      t.now, t.log = clock, {}
      for i = 1, lead do t.log[i] = 0 end
      return true
    end
    local fields = value:byte(14) or 0
    local whole = fields >= lead and fields <= longest and (fields - lead) % 2 == 0
    if not whole or #value ~= 14 + 8 * fields then return false end
    local log = { unpack_from('<' .. ('d'):rep(fields), value, 15) }
    log[fields + 1] = nil
    for i = 1, fields do
      if not (log[i] >= 0 and log[i] <= MAX_FIELD) then return false end
    end
    t.now, t.log = math.max(clock, log[1]), log

    local header = value:sub(1, 13)
    if header == t.header then return true end
    local count, low, high = rule_of(header)
    if not count then return false end
    -- The old period in microseconds, rounded up; 2^32 is 4294967 * 1000 + 296.
    forget_expired(t, high * 4294967 + math.ceil((high * 296 + low) / 1000))
    return true, header
  end

  function shape.fits(t, calls, now)
    local log, used = t.log, calls * t.cost
    for i = first, #log, 2 do
      if now - log[i] < t.span then used = used + log[i + 1] end
    end
    return used <= t.count
  end

  function shape.charge(t, calls)
    forget_expired(t, t.span)
    local log, now, units = t.log, t.now, calls * t.cost
    if units == 0 then return end
    local n, most = #log, merge_up_to or math.ceil(t.count / 100)
    local has_room = n >= exact and log[n] < most and share_a_slice(t, log[n - 1], now)
    if has_room or (n > lead and log[n - 1] == now) then
      log[n - 1], log[n] = now, log[n] + units
      return
    end
    for i = first, n >= exact and n - 3 or 0, 2 do
      local small = log[i + 1] + log[i + 3] <= most or n == longest
      -- A damaged log may have no two entries in one slice, and must still not outgrow its bound.
      if small and share_a_slice(t, log[i], log[i + 2]) or i == longest - 3 then
        log[i + 3] = log[i + 3] + log[i + 1]
        remove(log, i)
        remove(log, i)
        n = n - 2
        break
      end
    end
    log[n + 1], log[n + 2] = now, units
  end

  function shape.refund(t)
    forget_expired(t, t.span)
    local log, i = t.log, first
    while log[i] and log[i] < t.stamp_us do i = i + 2 end
    if log[i] and share_a_slice(t, t.stamp_us, log[i]) and t.now - t.stamp_us < t.span then
      log[i + 1] = log[i + 1] - t.cost
      if log[i + 1] <= 0 then
        remove(log, i)
        remove(log, i)
      end
    end
  end

  function shape.latest(t)
    return #t.log > lead and t.log[#t.log - 1]
  end

  function shape.close(t, matters_until)
    local log, latest = t.log, shape.latest(t)
    local expires = math.max(matters_until or 0, latest and latest + t.span or 0)
    if expires <= t.now then return end
    log[1] = t.now
    return pack('<c13B' .. ('d'):rep(#log), t.header, #log, unpack(log)), expires
  end

  return shape
end

