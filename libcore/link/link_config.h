/* The local parameters of a link, which every layer of the link engine reads. */
#pragma once

#include "base/log.h"
#include "base/rate_limiter.h"
#include "link/frame.h"
#include "pipe/limits.h"
#include "pipe/switch.h"

/* The maximum number of pipes that each peer may have open at once. */
constexpr uint32_t LINK_MAX_OPEN_PIPES = 1 << 17;

/* The objects that it points to must outlive the link. */
struct link_config {
	struct pipe_switch *pipe_switch;
	struct budget *memory_budget;
	struct rate_limiter *rate_limiter;
	const struct limits *limits;
	struct log *log;
	const char *label; /* prefix of log messages: an address, a command or "stdin" */
	struct node node;
	enum link_role role;
	bool allows_compression;
	uint32_t pipe_count; /* the number of pipes that this peer will open, or 0 if unknown */
	struct forwarding forwarding;
	bool needs_two_way; /* a receiver with listen: operands */
	bool is_sole_link;  /* no other link can take a pipe that this peer has no sink for */

	bool is_on_stdin;             /* the first connection is stdin */
	bool starts_peer;             /* --via: the peer is a process that only this link can end */
	const char *disconnect_error; /* replaces the error for a lost connection; or nullptr */

	bool is_initiator;          /* the owner connects whenever link_needs_connection() */
	bool is_single_attempt;     /* fail if the first connection ends without a PREFACE */
	uint64_t resume_timeout_ns; /* initiator: how long to keep reconnecting; 0 disables it */
	bool is_parallel;           /* initiator: the owner adds subflows if the peer agrees */
	struct key secret;          /* initiator with one of those two: random bytes */
	bool is_file_output;        /* a one-way link into a file, which needs no heartbeats */
};
