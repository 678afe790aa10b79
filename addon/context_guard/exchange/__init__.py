"""One request and its reply, taken through the rules. HTTP and WebSocket both drive this."""
