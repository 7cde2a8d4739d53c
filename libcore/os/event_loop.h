/* The event loop, on libev: runs a scheduler on the real clock, and wakes tasks for I/O events. */
#pragma once

#include <ev.h>
#include <time.h>

#include "base/scheduler.h"

struct event_loop {
	struct scheduler scheduler; /* on the monotonic clock */
	struct ev_loop *ev_loop;
	ev_prepare prepare_watcher;
	ev_timer timer;
	ev_idle idle_watcher; /* active while tasks are runnable, so that the poll does not block */
	uint64_t timer_deadline_ns;
	bool is_stopped;
};

enum io_event { READABLE = EV_READ, WRITABLE = EV_WRITE };

/* Wakes a task while a descriptor is ready (level-triggered). */
struct watch {
	ev_io io;
	unsigned ready_events;
};

/* A process may have only one loop. Returns false with errno set. */
[[nodiscard]] bool event_loop_init(struct event_loop *loop);
void event_loop_clear(struct event_loop *loop);

/* Runs tasks until one of them calls event_loop_stop(). */
void event_loop_dispatch(struct event_loop *loop);
void event_loop_stop(struct event_loop *loop);

/* Returns the time of `clock`. The scheduler runs on CLOCK_MONOTONIC. */
uint64_t clock_read_ns(clockid_t clock);

/* `task` must belong to the scheduler of an event loop. */
struct event_loop *event_loop_get_for_task(const struct task *task);

/* No event is enabled at first. */
void watch_init(struct watch *watch, struct task *task, int fd);

/* Enables exactly the enum io_event bits of `event_mask`. Set 0 before closing the descriptor. */
void watch_set_events(struct watch *watch, unsigned event_mask);

/* Returns whether `event` has occurred since the last call, and clears it. */
bool watch_consume_event(struct watch *watch, enum io_event event);

/* Sets `event` as if it had occurred, where trying the I/O is likely to save a loop iteration. */
void watch_assume_ready(struct watch *watch, enum io_event event);

bool watch_is_enabled(const struct watch *watch, enum io_event event);
