-- Extend the leases whose fences are still ours, or with a term of 0 leave them as orphans.
-- Gives the positions of those that are no longer ours.
local leases, fences = KEYS[1], KEYS[2]
local term, time, lost = tonumber(ARGV[1]), redis.call('TIME'), {}
local ends = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000) + term)

for index, held in ipairs(cmsgpack.unpack(ARGV[2])) do
  local member, fence = held[1], held[2]
  if redis.call('HGET', fences, member) ~= fence then
    lost[#lost + 1] = index - 1
  elseif term > 0 then
    redis.call('ZADD', leases, ends, member)
  else
    redis.call('ZADD', leases, '0', member)
    redis.call('HDEL', fences, member)
  end
end
return lost
