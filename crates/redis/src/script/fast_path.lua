-- An optimisation: the script gives the same replies without this file.
--
-- Most batches only take from single buckets whose rate has not changed. This runs such jobs on
-- locals until it meets another kind, which saves the server a fifth of its time for each.

do
  local steps = { byte(plan, 1, -1) }
  local current, header, unit, gap_us, gap_part, burst_us, burst_part
  for k = 1, #plan / 2 do
    local index, calls = steps[2 * k - 1], steps[2 * k]
    if index ~= current then
      local template = ARGV[index + 1]
      if #template ~= 96 then break end
      local action, pausable, kind, count, _
      action, pausable, _, kind, header, count, _, gap_us, gap_part, _, _, burst_us, burst_part =
        unpack_from('<BBdBc13dddddddd', template)
      if action > TAKE_QUEUED or pausable == 1 or kind ~= BUCKET then break end
      current, unit = index, 1000 * count
    end

    local value, now, us, part = written[keys[k]], clock, clock, 0
    if value == nil then value = found[k] end
    if value then
      if #value ~= 38 then break end
      local stored_header, fields
      stored_header, fields, now, us, part = unpack_from('<c13Bddd', value)
      local valid = now >= 0 and now < MAX_FIELD / 2 and us >= 0 and us <= MAX_FIELD and part >= 0 and part < unit
      if stored_header ~= header or fields ~= 3 or not valid then break end
      if now < clock then now = clock end
      if us < now then us, part = now, 0 end
    end

    while calls > 0 do
      local full_us, full_part = us + calls * gap_us, part + calls * gap_part
      if full_part >= unit then full_us, full_part = normal(full_us, full_part, unit) end
      local owed = full_us - now
      if owed < burst_us or (owed == burst_us and full_part <= burst_part) then
        local full = full_part > 0 and full_us + 1 or full_us
        write(k, full > now and pack('<c13Bddd', header, 3, now, full_us, full_part), full)
        break
      end
      calls = calls - 1
    end
    reply[2 * k] = value or ABSENT
    reply[2 * k + 1], done = calls == 1 and '\1' or char(calls), k
  end
  if 2 * done == #plan then return table.concat(reply) end
end

