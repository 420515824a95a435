-- Mirrors `Bucket` in tower-weir-burst-bucket. The entry is the moment of being full again.
local function bucket()
  local shape = {}

  function shape.open(t, value)
    if not value then
      t.now, t.us, t.part = clock, clock, 0
      return true
    end
    if #value ~= 38 then return false end
    local header, fields, now, us, part = unpack_from('<c13Bddd', value)
    local valid = now >= 0 and now <= MAX_FIELD and us >= 0 and us <= MAX_FIELD and part >= 0 and part < 2 ^ 42
    if fields ~= 3 or not valid then return false end
    if now < clock then now = clock end
    if us < now then us, part = now, 0 end
    t.now, t.us, t.part = now, us, part
    if header == t.header then return true end
    if not rule_of(header) then return false end
    t.us, t.part = rescale(us - now, part, header, t)
    return true, true
  end

  function shape.fits(t, calls)
    local us, part = normal(t.us - t.now + calls * t.gap_us, t.part + calls * t.gap_part, t.unit)
    return us < t.burst_us or (us == t.burst_us and part <= t.burst_part)
  end

  function shape.charge(t, calls)
    t.us, t.part = normal(t.us + calls * t.gap_us, t.part + calls * t.gap_part, t.unit)
  end

  function shape.refund(t)
    local us, part = t.stamp_us - t.now, t.stamp_part
    if us < 0 then return end
    if t.gap_us < us or (t.gap_us == us and t.gap_part < part) then us, part = t.gap_us, t.gap_part end
    t.us, t.part = normal(t.us - us, t.part - part, t.unit)
  end

  function shape.close(t)
    local full = t.part > 0 and t.us + 1 or t.us
    if full > t.now then return pack('<c13Bddd', t.header, 3, t.now, t.us, t.part), full end
  end

  return shape
end

