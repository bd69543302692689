/* jemalloc's settings. One arena and small thread caches, so that one thread reuses what another has freed. Free pages
 * go back to the system within 100 ms, and no huge page is kept for a few bytes. */
const char *_rjem_malloc_conf = "narenas:1,tcache_max:1024,dirty_decay_ms:100,muzzy_decay_ms:0,thp:never";
