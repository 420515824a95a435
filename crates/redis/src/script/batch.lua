-- Runs the batch's unanswered jobs in order. `wire.rs` describes the arguments and the reply.
--
-- Each shape has the same functions over `t`, a table that holds one charge's params and, once
-- `open` has read it, the entry. `charge` and `refund` leave it to `close` to encode the result.

local shapes, templates = {}, {}
for index = 2, #ARGV do
  local text = ARGV[index]
  local action, pausable, hold, at = unpack_from('<BBd', text)
  local template = { action = action, pausable = pausable == 1, hold = hold }
  while at <= #text do
    local kind, header, count, cost, gap_us, gap_part, stamp_us, stamp_part, a, b, c
    kind, header, count, cost, gap_us, gap_part, stamp_us, stamp_part, a, b, c, at =
      unpack_from('<Bc13ddddddddd', text, at)
    local shape = shapes[kind] or (kind == BUCKET and bucket()) or (kind == WINDOW and window(1, 127))
      or metronome()
    shapes[kind] = shape
    template[#template + 1] = {
      shape = shape, header = header, count = count, unit = 1000 * count, cost = cost,
      gap_us = gap_us, gap_part = gap_part, stamp_us = stamp_us, stamp_part = stamp_part,
      burst_us = a, burst_part = b, span = a, slice = b, per_us = c,
    }
  end
  templates[index - 1] = template
end

local function read(k)
  local value = written[keys[k]]
  if value == nil then return found[k] end
  return value
end

-- Returns what was left of the pause in entry `k`, and makes it last for at least `hold`.
local function pause(k, hold)
  local value, ends = read(k), clock
  if value and #value == 9 and byte(value) == 1 then
    local stored = unpack_from('<d', value, 2)
    if stored > clock and stored <= MAX_FIELD then ends = floor(stored) end
  end
  if clock + hold > ends then write(k, pack('<Bd', 1, clock + hold), clock + hold) end
  return ends - clock
end

local n, k = #reply, done
for step = 2 * done + 1, #plan, 2 do
  local index, calls = byte(plan, step, step + 1)
  local template = templates[index]
  local action, parts, valid = template.action, #template, true

  for i = 1, parts do
    local t, value = template[i], nil
    if action == RESET then
      write(k + i)
    else
      value = read(k + i)
      local readable, rescaled = t.shape.open(t, value)
      if not readable then
        valid, value = false, nil
      elseif rescaled then
        value = write(k + i, t.shape.close(t))
        if not value then t.shape.open(t) end
      end
    end
    n = n + 1
    reply[n] = value or ABSENT
  end

  local taking = action == TAKE or action == TAKE_QUEUED
  if not (valid and (taking or action == FORCE or action == REFUND)) then calls = 0 end
  if template.pausable then
    if action == RESET then write(k + parts + 1) end
    local left = pause(k + parts + 1, template.hold)
    if left > 0 then calls = 0 end
    n = n + 1
    reply[n] = pack('<d', left)
  end

  for i = 1, taking and parts or 0 do
    local t = template[i]
    if calls > 0 and not t.shape.fits(t, calls, t.now) then
      local fitting = 0
      while t.shape.fits(t, fitting + 1, t.now) do fitting = fitting + 1 end
      calls = fitting
    end
  end

  for i = 1, calls > 0 and parts or 0 do
    local t = template[i]
    local shape = t.shape
    if action == REFUND then shape.refund(t) else shape.charge(t, calls, action == TAKE_QUEUED) end
    write(k + i, shape.close(t))
  end

  n = n + 1
  reply[n] = valid and char(calls) or UNREADABLE
  k = k + parts + (template.pausable and 1 or 0)
end
return table.concat(reply)
