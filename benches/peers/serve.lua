-- Answers one request of the buyer API.
return require("gate").serve()
