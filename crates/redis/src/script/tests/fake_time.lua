-- Put before the script, this gives it the time in the last argument, and expires keys by it.
local real, moment = redis.call, tonumber(table.remove(ARGV))
local redis = {}
function redis.call(command, ...)
  if command == 'TIME' then
    return { math.floor(moment / 1e6), moment % 1e6 }
  elseif command == 'SET' then
    local key, value, _, ms = ...
    assert(ms:match('^[1-9]%d*$'), 'a lifetime that Redis would refuse: ' .. ms)
    return real('HSET', key, 'value', value, 'expires', ('%.0f'):format(moment + ms * 1000))
  elseif command == 'MGET' then
    local values = {}
    for i, key in ipairs({ ... }) do
      local value, expires = unpack(real('HMGET', key, 'value', 'expires'))
      values[i] = value and tonumber(expires) > moment and value
    end
    return values
  end
  return real(command, ...)
end

