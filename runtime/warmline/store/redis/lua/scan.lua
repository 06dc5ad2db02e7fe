-- The key, value and version of each record in a range of keys.
local data, order = KEYS[1], KEYS[2]
local found = {}
for index, key in ipairs(redis.call('ZRANGE', order, ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, ARGV[3])) do
  local record = redis.call('HMGET', data, 'r' .. key, 'v' .. key)
  found[index] = {key, record[1], record[2]}
end
return cmsgpack.pack(found)
