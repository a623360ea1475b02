-- Floating limits. Each use asks for a refresh, and the worker that does it writes the new size.

local Floating = extend(SlotRule)
RULES.f = Floating

function Floating.size(limit)
  return tonumber(string.match(get_entry(limit.key) or '', '^%d+')) or limit.number
end

function Floating.hold_back(limit, job)
  local is_parked = SlotRule.hold_back(limit, job)
  if is_parked then add_task(limit.text, 0) end
  return is_parked
end

function Floating.start(limit)
  SlotRule.start(limit)
  add_task(limit.text, 0)
end

function Floating.is_in_use(limit)
  return held(limit) > 0 or has_waiters(limit)
end

function Floating.finish_task(limit, again_in)
  if set_timer(limit, now) then wake_workers() end -- to wake waiters, since its size may have risen
  return again_in or (Floating.is_in_use(limit) and 0)
end
