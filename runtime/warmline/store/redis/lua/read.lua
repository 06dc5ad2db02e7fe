-- A range of a log's entries.
local data, log = KEYS[1], ARGV[1]
local stop = math.min(tonumber(ARGV[3]), tonumber(redis.call('HGET', data, 'n' .. log) or 0))
local entries = {}
for position = tonumber(ARGV[2]), stop - 1 do
  entries[#entries + 1] = redis.call('HGET', data, 'e' .. position .. ':' .. log)
end
return cmsgpack.pack(entries)
