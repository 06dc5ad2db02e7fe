-- Apply commits to one partition, in order, each wholly or not at all.
-- Gives their outcomes, and whether a replica has yet to confirm them.
local data, order, by_kind, by_namespace, leases, fences, counter, receipts, replicated, by_tag = unpack(KEYS)
local lane, serial, keep_receipts, member, lease, own_fence, channel, notice, grace = unpack(ARGV, 1, 9)
local FIRST_COMMIT = 10
local call = redis.call

-- A batch that need not wait for a replica has no grace.
local replica = grace == '0' and 'none' or replica_state(replicated, grace)
local unconfirmed = replica == 'none' and 0 or 1

-- A lane carries one batch at a time, so its last receipt tells a repeat or a straggler from a new batch.
local receipt = call('HGET', receipts, lane)
if receipt then
  local last, outcomes = cmsgpack.unpack(receipt)
  if last == tonumber(serial) then return {outcomes, unconfirmed} end
  if last > tonumber(serial) then return redis.error_reply('STALE its sender has moved on') end
end

if replica == 'missing' then return redis.error_reply('REPLICAMISSING nothing was changed') end
if replica == 'hidden' then return redis.error_reply('REPLICAHIDDEN nothing was changed') end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Numbers also keep up with the clock, so that a failover that loses commits gives no fence out twice.
local number = math.max(tonumber(call('GET', counter) or 0), time[1] * 1000000 + time[2])

local function digits(integer) return string.format('%.0f', integer) end

local function lease_refusal(commit)
  if not (commit.claim or commit.fence) then return end
  local fence = call('HGET', fences, member)
  if commit.claim and fence and (fence == own_fence or tonumber(call('ZSCORE', leases, member)) > now) then
    return {'held'}
  end
  -- A lease that ran out is still good until somebody else claims it.
  if commit.fence and commit.fence ~= fence then return {'lost'} end
end

local function check_refusal(commit)
  for index, check in ipairs(commit.checks) do
    local found = call('HGET', data, check[1]) or '0'
    if found ~= check[2] then return {'changed', index - 1, found} end
  end
end

local function release()
  call('ZREM', leases, member)
  call('HDEL', fences, member)
end

local function drop()
  call('UNLINK', data, order)
  call('ZREM', by_kind, member)
  call('ZREM', by_namespace, member)
  release()
end

local function update_lease(commit, version)
  if commit.claim then
    call('HSET', fences, member, version)
  elseif not commit.fence then
    return
  elseif commit.release then
    return release()
  end
  call('ZADD', leases, digits(now + lease), member)
end

local function update_stamp(commit)
  if commit.restamp or call('EXISTS', data) == 0 then
    call('HSET', data, 's', commit.stamp)
    call('ZADD', by_kind, commit.stamp, member)
    call('ZADD', by_namespace, commit.stamp, member)
  end
end

local function clear()
  local stamp = call('HGET', data, 's')
  call('UNLINK', data, order)
  call('HSET', data, 's', stamp)
end

local function write(commit, version)
  if commit.clear then clear() end
  for _, key in ipairs(commit.deletes) do
    call('HDEL', data, 'r' .. key, 'v' .. key)
    call('ZREM', order, key)
  end
  for _, put in ipairs(commit.puts) do
    local key = put[1]
    if call('HSET', data, 'r' .. key, put[2], 'v' .. key, version) > 0 then call('ZADD', order, '0', key) end
  end
  for _, append in ipairs(commit.appends) do
    local log, entries = append[1], append[2]
    local start = call('HINCRBY', data, 'n' .. log, #entries) - #entries
    for index, entry in ipairs(entries) do
      call('HSET', data, 'e' .. (start + index - 1) .. ':' .. log, entry)
    end
  end
end

local function tag_entries()
  local tags, stamp = unpack(call('HMGET', data, 't', 's'))
  local entries = {}
  for tag in string.gmatch(tags or '', '[^ ]+') do
    entries[#entries + 1] = tag .. ' ' .. struct.pack('>d', tonumber(stamp)) .. member
  end
  return entries
end

local function apply(commit)
  number = number + 1
  local version = digits(number)
  local retag = commit.tagged and (commit.drop or commit.restamp or commit.tags)
  if retag then
    for _, entry in ipairs(tag_entries()) do call('ZREM', by_tag, entry) end
  end
  if commit.drop then
    drop()
  else
    update_stamp(commit)
    update_lease(commit, version)
    write(commit, version)
    if commit.tags then call('HSET', data, 't', commit.tags) end
    if retag then
      for _, entry in ipairs(tag_entries()) do call('ZADD', by_tag, '0', entry) end
    end
  end
  return {'applied', version}
end

local outcomes, notify = {}, false
for index = FIRST_COMMIT, #ARGV do
  local commit = cmsgpack.unpack(ARGV[index])
  local refusal = lease_refusal(commit) or check_refusal(commit)
  outcomes[#outcomes + 1] = refusal or apply(commit)
  notify = notify or (commit.notify and not refusal)
end

outcomes = cmsgpack.pack(outcomes)
call('SET', counter, digits(number))
call('HSET', receipts, lane, cmsgpack.pack(tonumber(serial), outcomes))
call('EXPIRE', receipts, keep_receipts)
-- A notice is only a hint, so a user who may not publish must not see the commit fail.
if notify then redis.pcall('PUBLISH', channel, notice) end
return {outcomes, unconfirmed}
