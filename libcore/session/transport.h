/* The interface of what carries a node's pipes to or from other nodes: its links, or a group. */
#pragma once

#include "link/frame.h"

/* What the pointers refer to must outlive the transport. */
struct transport_config {
	enum link_role role;
	bool is_persistent;          /* serves any number of senders (--keep) */
	struct router *router;       /* of a relay, and otherwise nullptr */
	const char *const *patterns; /* the subscriptions that a receiver announces to relays */
	size_t pattern_count;

	/* For links only. */
	bool allows_compression;
	uint64_t resume_timeout_ns;
	size_t max_connection_count; /* of each outgoing link (-P); 0 is the same as 1 */
	uint32_t pipe_count;         /* that a sender will open, or 0 if unknown */
	struct forwarding forwarding;
	bool needs_two_way; /* a receiver with listen: operands */
};

/*
 * A transport wakes its owner when a result or a field below may have changed, and reports its
 * failures to the node's transfer table.
 */
struct transport {
	/* No further pipe will start: closes when the open pipes have ended. */
	void (*shut_down)(struct transport *transport);
	/* Handles a signal: accepts no further pipe, and stops waiting for disconnected peers. */
	void (*interrupt)(struct transport *transport);
	/* Returns nullptr while it is open, and afterwards why no pipe can be sent. */
	const char *(*get_close_reason)(struct transport *transport);
	/* Whether it is closed and has flushed its output. */
	bool (*is_done)(struct transport *transport);
	/* Fails the open pipes. A process that handed over its connection gets `exit_status`. */
	void (*destroy)(struct transport *transport, int exit_status);
	/*
	 * Returns the link on stdin, or nullptr if there is none. The owner is woken when that link
	 * changes state. A group has no such function.
	 */
	struct link *(*get_stdin_link)(struct transport *transport);
	/* Returns the label of the only link if its peer is unresponsive. A group has none. */
	const char *(*get_unresponsive_peer)(const struct transport *transport);

	bool is_shared;    /* it leads to any number of senders, so it does not close by itself */
	bool is_delegated; /* another process has the link, and is responsible for its pipes */
	bool has_forwarding_sender; /* a sender that has listen: or connect: operands was linked */

	/* Whether it carries frames there; for stdout, known before the first pipe is offered. */
	bool uses_stdin;
	bool uses_stdout;
};
