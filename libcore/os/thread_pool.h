/* Worker threads for blocking calls (disk I/O, fsync, DNS), so that the event loop never stalls. */
#pragma once

#include "os/event_loop.h"

/* Embed it in the job's state, which must stay valid until `complete` is called. */
struct job {
	void (*execute)(struct job *job);  /* runs on a worker */
	void (*complete)(struct job *job); /* runs afterwards, on the event loop */
	STAILQ_ENTRY(job) entry;
};

/* Threads start on demand. If none can be created, jobs execute on the event loop. */
struct thread_pool *thread_pool_create(struct event_loop *loop, unsigned max_thread_count);

/*
 * Completes the jobs that have executed. It does not wait for the others, which may be blocked
 * indefinitely: they and the pool are then abandoned until the process exits.
 */
void thread_pool_destroy(struct thread_pool *pool);

void thread_pool_submit(struct thread_pool *pool, struct job *job);

/* Blocks until every job is complete. Use it only for jobs that are certain to end soon. */
void thread_pool_drain(struct thread_pool *pool);
