/* The services and limits that the sink back ends of a program share. */
#pragma once

#include "base/task_semaphore.h"
#include "endpoint/delivery.h"
#include "os/thread_pool.h"
#include "session/transport.h"

struct sink_context {
	struct engine_context *engine;
	struct delivery_set deliveries;
	struct source_context *sources;    /* for replies, and the reverse half of a connection */
	const struct transport *transport; /* for `uses_stdout` */
	struct child_spawner *spawner;
	struct splice_cache *splice_cache;
	struct fsync_batch *fsync_batch;
	struct thread_pool *disk_pool;
	struct thread_pool *flush_pool; /* separate, so that no write is queued behind a flush */
	struct thread_pool *resolver_pool;
	bool is_persistent;           /* --keep: a pipe name may arrive more than once */
	bool starts_commands_at_once; /* as ssh does; otherwise at the first input or EOF */

	/* These bound the descriptors in use, so that a burst of pipes cannot exhaust them. */
	struct task_semaphore commit_semaphore;
	struct task_semaphore log_file_semaphore;
	struct task_semaphore flush_semaphore;
	struct task_semaphore command_semaphore;
};
