/*
 * A receiver that is too late for the running pass, from its admission until a pass serves it. If
 * it was restarted, its sink may have kept a prefix of the pipe (pipe/prefix.h). That is verified
 * meanwhile, so that the further pass can start after it.
 */
#pragma once

#include "pipe/prefix_verifier.h"

/* The states follow in this order. */
enum late_admission_state : uint8_t {
	LATE_JOINING, /* until its RESPONSE_ALL_QUERIED */
	LATE_VERIFYING,
	LATE_VERIFIED,
};

/* Other modules only read the fields. */
struct late_admission {
	enum late_admission_state state;
	uint64_t admitted_ns;
	struct prefix_verifier verifier;
	struct prefix kept; /* in LATE_VERIFIED; it may be empty */
};

[[nodiscard]] struct late_admission *late_admission_create(uint64_t now_ns);

/* `admission` may be nullptr. */
void late_admission_destroy(struct late_admission *admission);

/* Must be given every response of the receiver. */
void late_admission_handle_response(struct late_admission *admission, const struct pipe *pipe,
				    const struct response *response, uint64_t now_ns);

/*
 * Compares the reports with the source of the rewindable `pipe`, whose consumer is `task`. Returns
 * true in the call that enters LATE_VERIFIED. `timeout_ns` is that of prefix_verifier_poll().
 */
[[nodiscard]] bool late_admission_poll(struct late_admission *admission, struct pipe *pipe,
				       struct task *task, uint64_t timeout_ns);
