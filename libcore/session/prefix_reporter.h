/*
 * A subscriber's side of pipe/prefix.h: reports the prefixes that its sink has kept, and checks the
 * origin's seek against them. The delivery owns the reporter, and the sink's back end supplies the
 * digests.
 */
#pragma once

#include "pipe/pipe.h"
#include "pipe/unit_set.h"

/* EXAMINING -> REPORTING -> RESOLVED; the middle state may be skipped. */
enum reporter_state : uint8_t {
	REPORTER_EXAMINING, /* the back end must call prefix_reporter_set_kept_size() */
	REPORTER_REPORTING,
	REPORTER_RESOLVED, /* the sink keeps `start_offset` bytes, and gets the data after them */
};

/* Other modules only read the fields. */
struct prefix_reporter {
	struct pipe *pipe;
	const struct node *node;
	struct kept_report report; /* the last */
	struct prefix_list prefixes;
	uint64_t start_offset;
	enum reporter_state state;
	bool is_for_delta; /* it reports units (pipe/delta.h), and its sizes count them */
	bool has_delta;    /* once resolved: the sink gets a delta */
};

/* Joins `pipe` as the subscriber `node`, in place of RESPONSE_JOIN. */
[[nodiscard]] struct prefix_reporter *prefix_reporter_create(struct pipe *pipe,
							     const struct node *node);

/* `reporter` may be nullptr. */
void prefix_reporter_destroy(struct prefix_reporter *reporter);

/* For the back end. A later call lowers the size, as after a read error. */
void prefix_reporter_set_kept_size(struct prefix_reporter *reporter, uint64_t size);

/* Whether the back end must extend `report.prefix` by another segment, or by more units. */
bool prefix_reporter_needs_segment(const struct prefix_reporter *reporter);

void prefix_reporter_add_prefix(struct prefix_reporter *reporter, const struct prefix *prefix);
void prefix_reporter_add_units(struct prefix_reporter *reporter, const struct unit_keys *keys);

/*
 * For the consumer, before it pops a chunk: resolves the start offset if possible, and discards the
 * data that precedes the seek. It may pop only once `pipe->is_verifying` is false. `reporter` is
 * nullptr for a sink that keeps nothing. Fails if the origin skips data that the sink lacks.
 */
[[nodiscard]] struct error *prefix_reporter_apply_seek(struct prefix_reporter *reporter,
						       struct pipe *pipe);
