#include "os/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include "base/memory.h"
#include "base/units.h"

/* One more thread starts after each such interval, while jobs outnumber threads. */
constexpr uint64_t THREAD_START_INTERVAL_NS = 10 * MILLISECOND;
constexpr long DRAIN_POLL_INTERVAL_NS = 100 * MICROSECOND;
constexpr size_t STACK_SIZE = 512 * KIB;

/* RUNNING -> STOPPED, and -> EXITING if every job is complete. */
enum pool_state {
	POOL_RUNNING,
	POOL_STOPPED, /* workers start no job, and keep the abandoned ones reachable */
	POOL_EXITING,
};

STAILQ_HEAD(job_queue, job);

struct thread_pool {
	struct event_loop *loop;
	ev_async completion_event;
	struct task dispatch_task;
	pthread_mutex_t lock;
	pthread_cond_t work_condition;
	struct job_queue submitted; /* not locked: only the event loop uses it */
	struct job_queue pending;
	struct job_queue completed;
	size_t unfinished_count;
	unsigned max_thread_count, thread_count;
	enum pool_state state;
	pthread_t threads[];
};

/* The caller holds the lock, which is released during the job. Returns false if none ran. */
static bool execute_next_job(struct thread_pool *pool)
{
	struct job *job = STAILQ_FIRST(&pool->pending);

	if (!job || pool->state != POOL_RUNNING)
		return false;
	STAILQ_REMOVE_HEAD(&pool->pending, entry);
	pthread_mutex_unlock(&pool->lock);
	job->execute(job);
	pthread_mutex_lock(&pool->lock);
	STAILQ_INSERT_TAIL(&pool->completed, job, entry);
	if (pool->state == POOL_RUNNING)
		ev_async_send(pool->loop->ev_loop, &pool->completion_event);
	return true;
}

static void *run_worker_thread(void *argument)
{
	struct thread_pool *pool = argument;

	pthread_mutex_lock(&pool->lock);
	while (pool->state != POOL_EXITING)
		if (!execute_next_job(pool))
			pthread_cond_wait(&pool->work_condition, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	return nullptr;
}

static void add_thread(struct thread_pool *pool)
{
	pthread_attr_t attributes;
	sigset_t all_signals, old_mask;

	/* The thread inherits the mask, so only the event loop handles signals. */
	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &old_mask);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (pthread_create(&pool->threads[pool->thread_count], &attributes, run_worker_thread,
			   pool) == 0)
		pool->thread_count++;
	pthread_attr_destroy(&attributes);
	pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
}

static bool needs_thread(const struct thread_pool *pool)
{
	return pool->thread_count < MIN(pool->max_thread_count, pool->unfinished_count);
}

/* Passes on all jobs of one loop iteration together, so that they cost one wake-up. */
static void dispatch_jobs(struct task *task)
{
	struct thread_pool *pool = CONTAINER_OF(task, struct thread_pool, dispatch_task);

	if (!ev_is_active(&pool->completion_event))
		ev_async_start(pool->loop->ev_loop, &pool->completion_event);
	if (needs_thread(pool))
		add_thread(pool);
	pthread_mutex_lock(&pool->lock);
	STAILQ_CONCAT(&pool->pending, &pool->submitted);
	while (pool->thread_count == 0 && execute_next_job(pool))
		continue;
	pthread_mutex_unlock(&pool->lock);
	if (pool->unfinished_count > 1)
		pthread_cond_broadcast(&pool->work_condition);
	else
		pthread_cond_signal(&pool->work_condition);
	if (needs_thread(pool))
		task_wake_at(task, task_get_time(task) + THREAD_START_INTERVAL_NS);
}

static void complete_jobs(struct ev_loop *, ev_async *watcher, int)
{
	struct thread_pool *pool = CONTAINER_OF(watcher, struct thread_pool, completion_event);
	struct job_queue completed = STAILQ_HEAD_INITIALIZER(completed);
	struct job *job, *next;

	pthread_mutex_lock(&pool->lock);
	STAILQ_CONCAT(&completed, &pool->completed);
	pthread_mutex_unlock(&pool->lock);
	pool->loop->scheduler.now_ns = clock_read_ns(CLOCK_MONOTONIC);
	STAILQ_FOREACH_SAFE (job, &completed, entry, next) {
		pool->unfinished_count--;
		job->complete(job);
	}
}

struct thread_pool *thread_pool_create(struct event_loop *loop, unsigned max_thread_count)
{
	struct thread_pool *pool =
		memory_allocate_zeroed(1, sizeof(*pool) + max_thread_count * sizeof(pthread_t));

	pool->loop = loop;
	pool->max_thread_count = max_thread_count;
	task_init(&pool->dispatch_task, &loop->scheduler, dispatch_jobs);
	ev_async_init(&pool->completion_event, complete_jobs);
	pthread_mutex_init(&pool->lock, nullptr);
	pthread_cond_init(&pool->work_condition, nullptr);
	STAILQ_INIT(&pool->submitted);
	STAILQ_INIT(&pool->pending);
	STAILQ_INIT(&pool->completed);
	return pool;
}

static void set_state(struct thread_pool *pool, enum pool_state state)
{
	pthread_mutex_lock(&pool->lock);
	pool->state = state;
	pthread_mutex_unlock(&pool->lock);
}

void thread_pool_destroy(struct thread_pool *pool)
{
	set_state(pool, POOL_STOPPED);
	ev_async_stop(pool->loop->ev_loop, &pool->completion_event);
	complete_jobs(nullptr, &pool->completion_event, 0);
	task_cancel(&pool->dispatch_task);
	if (pool->unfinished_count > 0)
		return;
	set_state(pool, POOL_EXITING);
	pthread_cond_broadcast(&pool->work_condition);
	for (unsigned i = 0; i < pool->thread_count; i++)
		pthread_join(pool->threads[i], nullptr);
	pthread_mutex_destroy(&pool->lock);
	pthread_cond_destroy(&pool->work_condition);
	free(pool);
}

void thread_pool_submit(struct thread_pool *pool, struct job *job)
{
	pool->unfinished_count++;
	STAILQ_INSERT_TAIL(&pool->submitted, job, entry);
	task_wake(&pool->dispatch_task);
}

void thread_pool_drain(struct thread_pool *pool)
{
	while (pool->unfinished_count > 0) {
		dispatch_jobs(&pool->dispatch_task);
		nanosleep(&(struct timespec){ .tv_nsec = DRAIN_POLL_INTERVAL_NS }, nullptr);
		complete_jobs(nullptr, &pool->completion_event, 0);
	}
}
