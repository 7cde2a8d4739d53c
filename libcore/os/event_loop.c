#include "os/event_loop.h"

#include <err.h>

#include "base/memory.h"
#include "base/units.h"

uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

struct event_loop *event_loop_get_for_task(const struct task *task)
{
	return CONTAINER_OF(task->scheduler, struct event_loop, scheduler);
}

static void set_timer(struct event_loop *loop, uint64_t deadline_ns)
{
	if (deadline_ns == loop->timer_deadline_ns && ev_is_active(&loop->timer))
		return;
	ev_timer_stop(loop->ev_loop, &loop->timer);
	loop->timer_deadline_ns = deadline_ns;
	if (deadline_ns == NEVER)
		return;
	uint64_t now_ns = clock_read_ns(CLOCK_MONOTONIC);

	ev_now_update(loop->ev_loop);
	ev_timer_set(&loop->timer, (double)(MAX(deadline_ns, now_ns) - now_ns) / SECOND, 0);
	ev_timer_start(loop->ev_loop, &loop->timer);
}

/* Watchers only wake tasks. All work happens here, after every ready descriptor is known. */
static void run_scheduler(struct ev_loop *ev_loop, ev_prepare *prepare, int)
{
	struct event_loop *loop = CONTAINER_OF(prepare, struct event_loop, prepare_watcher);

	scheduler_run_tasks(&loop->scheduler, clock_read_ns(CLOCK_MONOTONIC));
	uint64_t deadline_ns = scheduler_get_deadline(&loop->scheduler);

	if (loop->is_stopped) {
		ev_break(ev_loop, EVBREAK_ALL);
	} else if (deadline_ns <= loop->scheduler.now_ns) {
		ev_idle_start(ev_loop, &loop->idle_watcher);
	} else {
		ev_idle_stop(ev_loop, &loop->idle_watcher);
		set_timer(loop, deadline_ns);
	}
}

/* The timer and the idle watcher only end the poll, after which run_scheduler() runs. */
static void handle_timer_event(struct ev_loop *, ev_timer *, int)
{
}

static void handle_idle_event(struct ev_loop *, ev_idle *, int)
{
}

static void *reallocate_memory(void *pointer, long size)
{
	if (size > 0)
		return memory_reallocate(pointer, 1, (size_t)size);
	free(pointer);
	return nullptr;
}

/* libev cannot continue after a failed system call, and would otherwise abort. */
static void handle_fatal_error(const char *message)
{
	err(EXIT_FAILURE, "cannot run the event loop %s", message);
}

bool event_loop_init(struct event_loop *loop)
{
	ev_set_allocator(reallocate_memory);
	ev_set_syserr_cb(handle_fatal_error);
	*loop = (struct event_loop){ .ev_loop = ev_default_loop(EVFLAG_NOENV) };
	if (!loop->ev_loop)
		return false;
	scheduler_init(&loop->scheduler, clock_read_ns(CLOCK_MONOTONIC));
	ev_prepare_init(&loop->prepare_watcher, run_scheduler);
	ev_prepare_start(loop->ev_loop, &loop->prepare_watcher);
	ev_timer_init(&loop->timer, handle_timer_event, 0, 0);
	ev_idle_init(&loop->idle_watcher, handle_idle_event);
	return true;
}

void event_loop_clear(struct event_loop *loop)
{
	ev_loop_destroy(loop->ev_loop);
}

void event_loop_dispatch(struct event_loop *loop)
{
	loop->is_stopped = false;
	ev_run(loop->ev_loop, 0);
}

void event_loop_stop(struct event_loop *loop)
{
	loop->is_stopped = true;
}

static void handle_io_event(struct ev_loop *, ev_io *io, int revents)
{
	struct watch *watch = CONTAINER_OF(io, struct watch, io);

	/* An error shows as readiness, so that the next read or write reports it. */
	watch->ready_events |= (unsigned)revents & (READABLE | WRITABLE);
	task_wake(io->data);
}

void watch_init(struct watch *watch, struct task *task, int fd)
{
	ev_io_init(&watch->io, handle_io_event, fd, 0);
	watch->io.data = task;
	watch->ready_events = 0;
}

void watch_set_events(struct watch *watch, unsigned event_mask)
{
	unsigned current_mask = (unsigned)watch->io.events & (READABLE | WRITABLE);

	if (event_mask == (ev_is_active(&watch->io) ? current_mask : 0))
		return;
	struct ev_loop *ev_loop = event_loop_get_for_task(watch->io.data)->ev_loop;

	ev_io_stop(ev_loop, &watch->io);
	if (event_mask == 0)
		return;
	/* Unlike ev_io_set(), this costs no system call when the kernel has this mask already. */
	watch->io.events = (watch->io.events & ~(READABLE | WRITABLE)) | (int)event_mask;
	ev_io_start(ev_loop, &watch->io);
}

bool watch_consume_event(struct watch *watch, enum io_event event)
{
	bool is_ready = watch->ready_events & event;

	watch->ready_events &= ~(unsigned)event;
	return is_ready;
}

void watch_assume_ready(struct watch *watch, enum io_event event)
{
	watch->ready_events |= event;
}

bool watch_is_enabled(const struct watch *watch, enum io_event event)
{
	return ev_is_active(&watch->io) && (watch->io.events & (int)event);
}
