/* A port: the attachment of a link, a group or a program's endpoints to a switch. */
#pragma once

#include "pipe/pipe.h"
#include "pipe/principal.h"

/* A port's role in the exchange of manifests; see pipe/manifest_table.h. */
enum manifest_mode {
	MANIFESTS_UNUSED,     /* sinks, a router, or a link from a sender straight to a receiver */
	MANIFESTS_ORIGINATED, /* this program builds the manifests of the incoming pipes */
	MANIFESTS_EXCHANGED,  /* manifest pipes accompany the pipes, in both directions */
};

struct port {
	/* It is nullptr for a port that only offers pipes. */
	bool (*can_accept)(struct port *port, const struct pipe_info *info);
	/* The port becomes the consumer of `pipe`. It must not offer a pipe during this call. */
	void (*accept)(struct port *port, struct pipe *pipe);
	struct dedup_cache *dedup_cache; /* from switch_enable_dedup(), or nullptr */
	struct principal *principal;     /* of a link's authenticated peer, or nullptr */
	enum manifest_mode manifest_mode;
	uint64_t relay_resume_timeout_ns; /* the --resume of a sender's link to a relay; else 0 */
	bool is_endpoint; /* of sources or sinks; no pipe passes between two such ports */
	bool is_offline;  /* of a group: its network interface is unusable */

	/* Private. */
	RB_HEAD(publication_tree, publication) publications;
	struct pipe_switch *owner;
	TAILQ_ENTRY(port) entry;
};
