/* The table of links in a capture. It follows a link over all of its connections. */
#pragma once

#include "dump/tracked_link.h"

constexpr size_t MAX_TRACKED_LINKS = 1 << 14;

struct link_tracker {
	struct analysis *analysis;
	TAILQ_HEAD(, tracked_link) links;               /* in order of creation */
	RB_HEAD(tracked_link_tree, tracked_link) by_id; /* the resumable and parallel ones */
	size_t link_count;
	uint64_t early_frame_bytes; /* of all links */
};

void link_tracker_init(struct link_tracker *tracker, struct analysis *analysis);

/* Accounts for the wait time up to the end of the capture. */
void link_tracker_end_capture(struct link_tracker *tracker);
void link_tracker_clear(struct link_tracker *tracker);

/* Returns a link with one reference. At MAX_TRACKED_LINKS, evicts the oldest unreferenced link. */
struct tracked_link *link_tracker_create_link(struct link_tracker *tracker);

/*
 * Returns `side`, which sent `parsed`. If that frame resumes an earlier link or adds a subflow to
 * it, merges the link of `side` into that, reference included, and returns its corresponding side.
 */
[[nodiscard]] struct tracked_side *link_tracker_resolve_side(struct link_tracker *tracker,
							     struct tracked_side *side,
							     const struct parsed_frame *parsed);

/*
 * Applies a frame that `side` sent to its link and flows; on a parallel link, once the frames
 * before it have been captured or are known to be missing. Returns the pipe's name, or nullptr.
 */
const char *link_tracker_handle_frame(struct link_tracker *tracker, struct tracked_side *side,
				      struct parsed_frame *parsed);

/* Records that the latest connection of `link` has ended. */
void link_tracker_handle_disconnect(struct tracked_link *link);
