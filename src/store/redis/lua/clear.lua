-- KEYS: a namespace's fields and deadlines. Redis frees them on another thread.
return redis.call('UNLINK', KEYS[1], KEYS[2])
