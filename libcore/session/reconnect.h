/* The redial loop of an outgoing link, with exponential backoff and jitter. */
#pragma once

#include "link/link.h"
#include "session/connector.h"
#include "session/engine_context.h"

/*
 *   DIALING --success--> CONNECTED --lost connection or closed link--> DIALING
 *
 * While DIALING, no attempt starts before `next_attempt_ns`.
 */
enum reconnect_state { RECONNECT_DIALING, RECONNECT_CONNECTED };

/* The owner sets the first three fields, and zeroes the rest. */
struct reconnect {
	const struct engine_context *engine;
	struct connector *connector;
	struct task *owner; /* calls reconnect_poll() whenever it is woken */

	struct dialer *dialer; /* nullptr between two links */
	enum reconnect_state state;
	uint64_t next_attempt_ns;
	unsigned failed_attempt_count; /* consecutive, for the present link */
	unsigned failed_link_count;    /* consecutive */
	uint64_t link_start_ns;
	unsigned refused_login_count; /* since the link was last up */
	uint64_t connect_ns;          /* of the present connection */
	bool was_up;                  /* on the present connection */
	uint64_t prompt_check_ns;
	bool was_prompting;
	bool was_denied; /* the latest attempt reached another user's listener */
};

/* Creates the dialer for a new link to `spec`. */
void reconnect_start_link(struct reconnect *reconnect, const struct link_spec *spec);

/* Destroys the dialer, and sets `next_attempt_ns` to the earliest start of the next link. */
void reconnect_end_link(struct reconnect *reconnect);

/* Dials if `link` needs a connection and the backoff has expired. */
void reconnect_poll(struct reconnect *reconnect, struct link *link);

/* Returns the delay after a refused login that keeps fail2ban from banning this host. */
uint64_t reconnect_get_login_backoff_ns(unsigned previous_failure_count);
