/* The table of senders to groups. It decodes, deduplicates and prints their datagrams. */
#pragma once

#include "dump/tracked_group.h"

struct group_tracker {
	struct group_resources shared;
	struct keyring *keyring; /* nullptr without --key */
	struct lru_map by_tag;
	TAILQ_HEAD(, tracked_group) groups;       /* in order of creation */
	struct tracked_receiver unknown_receiver; /* deduplicates the feedback of untracked ones */

	/* The source and destination of the last datagram, with their cached text. */
	struct ip_endpoint endpoints[2];
	struct ip_endpoint_text endpoint_texts[2];
};

void group_tracker_init(struct group_tracker *tracker, struct analysis *analysis);

/* Dissects the vpipe datagrams in any UDP `packet`; segmentation offload may merge several. */
void group_tracker_handle_packet(struct group_tracker *tracker,
				 const struct transport_segment *packet);

/* Accounts for the wait time up to the end of the capture. */
void group_tracker_end_capture(struct group_tracker *tracker);
void group_tracker_clear(struct group_tracker *tracker);
