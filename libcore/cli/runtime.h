/*
 * The composition root: owns the event loop and the services of a running program, and gives each
 * layer its context. Only cli/ uses it.
 */
#pragma once

#include "cli/options.h"
#include "endpoint/sink_context.h"
#include "endpoint/source_context.h"
#include "transport/transport_context.h"

struct runtime {
	struct event_loop loop;
	struct engine_context engine;
	struct source_context sources;
	struct sink_context sinks;
	struct transport_context transports;
};

/* Ignores SIGPIPE and SIGXFSZ, raises the descriptor limit, and tunes the allocator. */
void runtime_configure_process();

/* Also calls runtime_configure_process(). Returns false with errno set. */
[[nodiscard]] bool runtime_init(struct runtime *runtime, const struct options *options,
				struct log *log, struct node node);
void runtime_clear(struct runtime *runtime);
