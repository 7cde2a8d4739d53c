/*
 * Fair queuing across the streams of a link: control frames and interactive streams first, then
 * bulk streams in round-robin order, within the limit on bytes in flight and --rate.
 */
#pragma once

#include "link/send_stream.h"

struct stream_scheduler {
	struct stream_table *table;
	struct send_stream_queue bulk_streams;
	struct send_stream_queue deferred_streams; /* whose OPEN waits for --rate */
	struct rate_client rate_client;
	uint32_t interactive_pipe_number; /* of the latest interactive stream, or 0 */
};

void stream_scheduler_init(struct stream_scheduler *scheduler, struct stream_table *table);
void stream_scheduler_clear(struct stream_scheduler *scheduler);

/* Counts against --rate the output that has not waited for it, such as ACKs. */
void stream_scheduler_meter_unpaced(struct stream_scheduler *scheduler);

/* Sends the control frames and interactive data of the pending streams, and queues bulk streams. */
void stream_scheduler_process_pending(struct stream_scheduler *scheduler);

/* Sends every frame, bulk data included, that flow control, the sequencer and --rate allow. */
void stream_scheduler_send_frames(struct stream_scheduler *scheduler);
