-- Runs the batch's first jobs for as long as they are takes from one sound bucket whose rate has not
-- changed, which in most batches is all of them. It decides as `bucket.lua` does, but sooner.

local TAKE, TAKE_FROM_LINE, FORCE, REFUND, RESET = 1, 2, 4, 5, 6
local BUCKET, WINDOW, ABSENT, UNREADABLE = 1, 2, '\0', '\255'
local plan = ARGV[1]
local reply, done = { pack('<d', clock) }, 0

do
  local steps = { byte(plan, 1, -1) }
  local current, header, unit, gap_us, gap_part, burst_us, burst_part
  for k = 1, #plan / 2 do
    local index, calls = steps[2 * k - 1], steps[2 * k]
    if index ~= current then
      local form = ARGV[index + 1]
      if #form ~= 96 then break end
      local action, pausable, kind, count, _
      action, pausable, _, kind, header, count, _, gap_us, gap_part, _, _, burst_us, burst_part =
        unpack_from('<BBdBc13dddddddd', form)
      if action > TAKE_FROM_LINE or pausable == 1 or kind ~= BUCKET then break end
      current, unit = index, 1000 * count
    end

    local value, now, us, part = written[keys[k]], clock, clock, 0
    if value == nil then value = found[k] end
    if value then
      if #value ~= 38 then break end
      local stored_header, fields
      stored_header, fields, now, us, part = unpack_from('<c13Bddd', value)
      local sound = now >= 0 and now < LAST / 2 and us >= 0 and us <= LAST and part >= 0 and part < unit
      if stored_header ~= header or fields ~= 3 or not sound then break end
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

