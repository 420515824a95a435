-- The clock and the entries. `mod.rs` joins the files of this directory into one script.
--
-- Lua counts in doubles, which are exact below 2^53. Moments are therefore whole microseconds since
-- 1970. Where that is too coarse they are a pair: microseconds, and a part of one in units of
-- 1 / (1000 * count), which is the scaled time of the Rust algorithms.

local call, pack, unpack_from, floor = redis.call, struct.pack, struct.unpack, math.floor
local byte, char = string.byte, string.char

-- The year 2255. Forced charges can run up any debt, so moments stop here.
local MAX_FIELD = 9e15

local time = call('TIME')
local clock = time[1] * 1e6 + time[2]

-- Carries whole microseconds out of a part, and saturates.
local function normal(us, part, unit)
  local whole = floor(part / unit)
  us = us + whole
  if us >= MAX_FIELD then return MAX_FIELD, 0 end
  return us, part - whole * unit
end

local TAKE, TAKE_QUEUED, FORCE, REFUND, RESET = 1, 2, 4, 5, 6
local BUCKET, WINDOW, ABSENT, UNREADABLE = 1, 2, '\0', '\255'

-- The reply so far, and how many of the plan's jobs it answers.
local keys, plan, reply, done = KEYS, ARGV[1], { pack('<d', clock) }, 0
local found, written, latest_ms, lifetime = call('MGET', unpack(keys)), {}

-- Stores a value until `expires`, or deletes the entry if there is none.
local function write(k, value, expires)
  if value then
    local ms = (expires - clock) / 1000
    ms = ms - ms % 1 + 1
    if ms ~= latest_ms then
      -- Servers differ in how they spell a large number. `%d` is quicker, but may have 32 bits.
      latest_ms, lifetime = ms, string.format(ms < 2 ^ 31 and '%d' or '%.0f', ms)
    end
    call('SET', keys[k], value, 'PX', lifetime)
  else
    call('DEL', keys[k])
  end
  written[keys[k]] = value or false
  return value
end

