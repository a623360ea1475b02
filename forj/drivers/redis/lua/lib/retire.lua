-- Remove finished jobs before the end of their retention. An id that a caller chose stays taken.
--include lib/records.lua

local function retire(state, ids)
  for _, id in ipairs(ids) do
    local header = header_of(redis.call('HGET', BODIES, id))
    if string.find(header, '"nonce":"', 1, true) then
      redis.call('HSET', TAKEN, id, header)
      redis.call('ZADD', PREFIX .. 'taken_at', redis.call('ZSCORE', PREFIX .. state, id), id)
    end
  end
  if #ids > 0 then remove(state, ids) end
end
