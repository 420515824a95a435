-- Reading an entry that was written under another rate.

-- The count and period that an entry was written under, or nothing if we did not write it.
local function rule_of(header)
  local version, count, low, high = unpack_from('<BI4I4I4', header)
  if version == 1 and count > 0 and low + high > 0 then return count, low, high end
end

-- Converts a stretch of time owed under the rule in `header` as the same number of units under
-- the rule of `t`, rounded up. Products reach 2^160, so they are summed in digits of 16 bits.
local function rescale(us, part, header, t)
  local BASE, sum = 65536, { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
  local function digits(n)
    return { n % BASE, floor(n / BASE) % BASE, floor(n / BASE ^ 2) % BASE, floor(n / BASE ^ 3) }
  end
  -- Adds a * b * period. The total is exact when it is small, so its sign is always right.
  local function add(a, b, rule)
    local x, y, z = digits(a), digits(b), { unpack_from('<HHHH', rule, 6) }
    for i = 1, 4 do for j = 1, 3 do for k = 1, 4 do
      sum[i + j + k - 2] = sum[i + j + k - 2] + x[i] * y[j] * z[k]
    end end end
    local total = 0
    for i = #sum, 1, -1 do total = total * BASE + sum[i] end
    return total
  end

  local count, low, high = rule_of(header)
  local period = high * 2 ^ 32 + low
  add(us, 1000 * count, t.header)
  us = floor(add(part, 1, t.header) / period / t.unit)
  if us >= MAX_FIELD then return MAX_FIELD, 0 end
  part = floor(add(-us, t.unit, header) / period + 0.5)
  if add(-part, 1, header) > 0 then part = part + 1 end
  return normal(t.now + us, part, t.unit)
end

