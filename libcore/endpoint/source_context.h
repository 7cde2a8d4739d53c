/* The services that all sources of a program share. */
#pragma once

#include "os/thread_pool.h"
#include "session/engine_context.h"

struct source_context {
	struct engine_context *engine;
	struct child_spawner *spawner;
	struct cleanup_process *cleanup_process;
	struct splice_cache *splice_cache;
	struct address_prefetch *listen_prefetch;
	struct thread_pool *disk_pool;

	LIST_HEAD(, source) sources;
};
