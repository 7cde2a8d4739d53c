/*
 * The manifests of one program, and their exchange with its neighbours; see MANIFESTS in
 * vpipe-wire(5). They tell a receiver in a group or behind a relay which pipes to wait for, and
 * which it has missed.
 *
 * Each hop has its own manifest pipe. The switch opens it before the first listed pipe that takes
 * the hop, and it ends when no listed pipe can follow. A table takes a manifest only from the first
 * hop that offers it, so the hops form a tree and a ring of relays cannot keep it open.
 */
#pragma once

#include "pipe/manifest.h"
#include "pipe/port.h"

/* The memory limit of one table. Beyond it, manifests are declined and their pipes rejected. */
constexpr size_t MANIFEST_TABLE_MAX_SIZE = 128 << 20;

/* The interface to a receiver's sinks. */
struct manifest_subscriber {
	/* `destination_id` is nil unless a relay delivers the pipe only to that node. */
	bool (*is_subscribed)(struct manifest_subscriber *subscriber, const char *name,
			      const struct id *destination_id);
	/*
	 * Called once for each manifest of which a pipe was received, when no other subscribed pipe
	 * can arrive. It must not call the table.
	 */
	void (*handle_result)(struct manifest_subscriber *subscriber, const struct node *origin,
			      const struct manifest *manifest);
	/* Called for a received pipe that version 0.1.0 sent or relayed as one of several. */
	void (*handle_unlisted_pipe)(struct manifest_subscriber *subscriber,
				     const struct node *origin);
};

struct manifest_table {
	/* Set by the owner, after manifest_table_init(). */
	struct manifest_subscriber *subscriber; /* of a receiver, or nullptr */
	struct task *owner; /* woken when manifest_table_is_pending() becomes false; or nullptr */
	bool is_relay;

	/* Private. */
	struct scheduler *scheduler;
	RB_HEAD(manifest_node_tree, manifest_node) nodes;
	size_t size;
	size_t pending_count;
	const char *close_reason; /* nullptr while it is open */
};

void manifest_table_init(struct manifest_table *table, struct scheduler *scheduler);

/* Every port, and the consumer of every pipe, must have been detached. */
void manifest_table_clear(struct manifest_table *table);

/*
 * Accepts no more manifests or listed pipes. Pipes that have not arrived are missing, with
 * `reason`, and the subscriber gets its outstanding results before this returns. `reason` is not
 * copied.
 */
void manifest_table_close(struct manifest_table *table, const char *reason);

/* Whether a listed pipe is in this process, or the subscriber has a result outstanding. */
bool manifest_table_is_pending(const struct manifest_table *table);

/* Whether a pipe of the manifest that lists `info` has been received. */
bool manifest_table_has_received(struct manifest_table *table, const struct pipe_info *info);

/* For a sender: lists a pipe that `ingress` will offer later. An unlisted `info` is ignored. */
void manifest_table_declare_pipe(struct manifest_table *table, struct port *ingress,
				 const struct node *origin, const struct pipe_info *info);

/* For a receiver: the outcome of `pipe` will be reported, so it is not missing. */
void manifest_table_mark_received(struct manifest_table *table, const struct pipe *pipe);

/*
 * Drops the reference by which `pipe` keeps its entry open. pipe_detach_consumer() does this; a
 * consumer that preserves the order of pipes may do it earlier, once it has forwarded `pipe->info`.
 */
void manifest_table_release_pipe(struct pipe *pipe);

/*
 * For a receiver: binds `pipe`, which replaces one that a neighbour has offered and withdrawn, to
 * the manifest that lists it. Returns nullptr, or a reason to reject it.
 */
[[nodiscard]] const char *manifest_table_rebind_pipe(struct manifest_table *table,
						     struct pipe *pipe);

/* The rest is for the switch. */

/* Whether the manifest pipe that `info` describes would be accepted. */
bool manifest_table_can_accept_upstream(struct manifest_table *table, const struct pipe_info *info);

/* Becomes the consumer of a manifest pipe, or declines it. */
void manifest_table_accept_upstream(struct manifest_table *table, struct port *ingress,
				    struct pipe *pipe);

/* Binds `pipe` to the manifest that lists it, if any. Returns nullptr, or a reason to reject it. */
[[nodiscard]] const char *manifest_table_acquire_pipe(struct manifest_table *table,
						      struct port *ingress, struct pipe *pipe);

/* Sends the manifest of `pipe` to `egress`, unless that port has it already or exchanges none. */
void manifest_table_publish(struct port *egress, const struct pipe *pipe);

void manifest_table_detach_port(struct manifest_table *table, struct port *port);
