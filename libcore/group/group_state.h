/* The state that the modules of one group engine share. */
#pragma once

#include "base/log.h"
#include "base/rate_limiter.h"
#include "group/group_config.h"
#include "group/peer_table.h"
#include "group/repair_cache.h"
#include "pipe/compressor.h"
#include "pipe/switch.h"

struct group_state {
	struct group_config config;
	struct scheduler *scheduler;
	struct network *network;
	struct budget *memory_budget;
	struct rate_limiter *rate_limiter;
	struct log *log;
	struct task *owner; /* see struct group_context */
	struct port port;
	struct peer_table peers;
	struct repair_cache repair_cache;
	/* Evicts nothing, because a late receiver needs the whole manifest. */
	struct repair_cache manifest_cache;
	struct compressor compressor;
	struct group_counters counters;
	LIST_HEAD(, pass_origin) pass_origins;

	size_t receiving_pipe_count;  /* rx pipes in RX_PIPE_RECEIVING, except manifests */
	size_t open_pipe_count;       /* rx pipes that are not closed */
	size_t retained_pipe_count;   /* all rx pipes */
	struct id first_sender;       /* the origin of the first rx pipe that started */
	uint64_t next_wait_notice_ns; /* limits the notices about further passes */
	bool has_first_sender;
	bool is_closing;     /* no more pipes are joined */
	uint8_t *gso_buffer; /* MAX_GSO_BATCH_SIZE bytes, used by the running sender task */
};
