-- Pauses or resumes a shelf.
-- KEYS: shelf
-- ARGV: pause, which is twice the time of the decision, plus one for a pause
-- Result: 1, or 0 if there is no such shelf.
-- Safe to repeat: only a later decision replaces an earlier one.
if not shelf.get('ledger') then
  return 0
end
if shelf.number('pause') < ARGV[1] + 0 then
  shelf.set('pause', ARGV[1])
  shelf.flush()
end
return 1
