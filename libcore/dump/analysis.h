/* The state that all layers of the dissector share: time, counters, flows and outputs. */
#pragma once

#include "dump/flow.h"
#include "dump/printer.h"

constexpr size_t MAX_TRACKED_FLOWS = 1 << 15;

struct analysis_counts {
	uint64_t packets;
	uint64_t tcp_segments;
	uint64_t udp_datagrams;
	uint64_t tcp_connections;
	uint64_t tcp_retransmits;
	uint64_t tcp_holes;
	uint64_t truncated_packets;  /* by the snap length */
	uint64_t invalid_packets;    /* with inconsistent headers */
	uint64_t incomplete_packets; /* with missing fragments */
	uint64_t undecodable_packets;
	uint64_t frames;                /* including the datagrams of groups */
	uint64_t undecrypted_datagrams; /* for lack of the right key */
	uint64_t truncated_frames;
	uint64_t corrupt_frames; /* with a wrong checksum or an invalid field */
	uint64_t unframed_bytes; /* between frames */
	uint64_t evicted_pipes;
	uint64_t uncaptured_pipes; /* counted by a BYE, but with no frame in the capture */
	uint64_t tls_streams;
	uint64_t undecrypted_records;    /* of keyed one-way links */
	uint64_t misordered_records;     /* in a saved stream */
	uint64_t unauthenticated_frames; /* plaintext in a saved stream, despite a key */
};

struct dissector_config {
	struct printer *printer;     /* nullptr to print no lines */
	struct extractor *extractor; /* nullptr to extract no files */
	const struct key *key;       /* or nullptr */
	uint64_t max_frame_count;    /* 0 for no limit */
	bool has_time_series;
};

struct analysis {
	struct dissector_config config;

	uint64_t start_ns;
	uint64_t packet_ns; /* the timestamp of the current packet */
	uint64_t now_ns;    /* the highest timestamp so far */
	bool is_raw;        /* a saved stream: it has no timestamps, and no capture loss */
	struct analysis_counts counts;

	struct lru_map flow_map;
	TAILQ_HEAD(, flow) flows; /* in order of creation */
	struct budget sample_budget;
	struct budget range_budget;
};

void analysis_init(struct analysis *analysis, const struct dissector_config *config);

/* Sets the timestamp of the current packet. Call it before that packet is counted. */
void analysis_set_time(struct analysis *analysis, uint64_t time_ns);

/* Whether `max_frame_count` frames have been dissected. */
bool analysis_is_at_frame_limit(const struct analysis *analysis);

/* Begins a line, and returns the printer; or returns nullptr if there is none. */
struct printer *analysis_begin_line(struct analysis *analysis, const char *source,
				    const char *destination, const char *type);

/*
 * Takes ownership of `flow`, which has a new `key` and is the start of an allocation. At
 * MAX_TRACKED_FLOWS, destroys the least recently used flow; lru_map_touch() marks a use.
 */
void analysis_add_flow(struct analysis *analysis, struct flow *flow);

/* Returns the flow of `sender` after `previous`, or its first for nullptr; nullptr at the end. */
struct flow *analysis_get_next_flow(const struct analysis *analysis,
				    const struct host_label *sender, struct flow *previous);

/* Ends the extraction of every flow of `sender`, and destroys it. */
void analysis_remove_flows(struct analysis *analysis, const struct host_label *sender);

/* Call flow_add_chunk() and flow_mark_ended(), respectively, and then the extractor. */
void analysis_add_chunk(struct analysis *analysis, struct flow *flow, struct extent position,
			const struct chunk *chunk);
void analysis_end_flow(struct analysis *analysis, struct flow *flow, struct extent size,
		       int exit_status);
