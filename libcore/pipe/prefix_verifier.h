/*
 * The origin's side of pipe/prefix.h: finds the longest prefix on which the source and every
 * subscriber agree. The producer supplies the digests of the source, while the subscribers compute
 * theirs. For a delta (pipe/delta.h), it collects the units that every subscriber has instead.
 */
#pragma once

#include "pipe/pipe.h"
#include "pipe/unit_set.h"

/*
 * The owner sets `is_for_delta`, and zeroes the rest. Other modules only read `source_prefix` and
 * `last_progress_ns`.
 */
struct prefix_verifier {
	RB_HEAD(kept_subscriber_tree, kept_subscriber) subscribers; /* with no result yet */
	size_t subscriber_count;
	struct prefix_list prefixes; /* each as it was first reported or supplied */
	struct prefix source_prefix; /* the longest that the producer has supplied */
	uint64_t limit;              /* with `has_limit`: no longer prefix can be agreed on */
	bool has_limit;
	uint64_t last_progress_ns;

	bool is_for_delta;
	struct unit_set *units; /* nullptr before the first key */
	size_t failed_count;    /* of the subscribers whose keys are in `units` */
};

void prefix_verifier_clear(struct prefix_verifier *verifier);

/* Must be given every response of `pipe`, until that has its seek. */
void prefix_verifier_handle_response(struct prefix_verifier *verifier, const struct pipe *pipe,
				     const struct response *response, uint64_t now_ns);

/* Whether a subscriber has kept data. The producer then writes nothing before the seek. */
bool prefix_verifier_is_active(const struct prefix_verifier *verifier);

/* Whether the producer must extend `source_prefix` by another segment. */
bool prefix_verifier_needs_segment(const struct prefix_verifier *verifier, const struct pipe *pipe);

/* Supplies that `prefix`, which is one segment longer. */
void prefix_verifier_add_source_prefix(struct prefix_verifier *verifier,
				       const struct prefix *prefix, uint64_t now_ns);

/* The source cannot be read beyond `source_prefix`. */
void prefix_verifier_end_source(struct prefix_verifier *verifier);

/*
 * Returns true, and stores the agreed `prefix`, once no further report can extend it. With
 * several subscribers, it also does so after `timeout_ns` without progress.
 */
[[nodiscard]] bool prefix_verifier_poll(struct prefix_verifier *verifier, const struct pipe *pipe,
					struct task *task, uint64_t timeout_ns,
					struct prefix *prefix);

/*
 * For a delta, in place of prefix_verifier_poll(). It stores the common `units`, which the caller
 * owns, or nullptr if there are none.
 */
[[nodiscard]] bool prefix_verifier_poll_units(struct prefix_verifier *verifier,
					      const struct pipe *pipe, struct task *task,
					      uint64_t timeout_ns, struct unit_set **units);
