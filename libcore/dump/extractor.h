/*
 * --extract: writes each pipe of a capture to a file, as -d would. A byte pipe gets its final name
 * only if the capture has all of it. A message pipe keeps its complete messages.
 */
#pragma once

#include "base/log.h"
#include "dump/flow.h"

struct extractor_config {
	const char *directory;
	const char *display_directory; /* in messages */
	bool can_overwrite;
	struct log *log;
};

/* The objects that `config` points to must outlive the extractor. It logs each failure. */
struct extractor *extractor_create(const struct extractor_config *config);

/* Returns false if any pipe was not extracted completely. Every flow must have been detached. */
[[nodiscard]] bool extractor_destroy(struct extractor *extractor);

/* Call these after flow_add_chunk() and flow_mark_ended(), respectively. */
void extractor_write_chunk(struct extractor *extractor, struct flow *flow, struct extent position,
			   const struct chunk *chunk);
void extractor_end_flow(struct extractor *extractor, struct flow *flow, uint64_t size);

/* Reports as failed the pipes in `description`, which exist but have no flow. */
void extractor_report_missing(struct extractor *extractor, const char *description);

/* Ends the extraction of `flow`, and reports it if it is incomplete. */
void extractor_detach_flow(struct extractor *extractor, struct flow *flow);
