-- Concurrency limits.

local Concurrency = extend(SlotRule)
RULES.c = Concurrency
Concurrency.size, Concurrency.stored = declared_size, stored_with_size

function Concurrency.moved(limit, job, from_state, to_wake)
  if from_state == 'running' then revise(limit, job) end
  SlotRule.moved(limit, job, from_state, to_wake)
end
