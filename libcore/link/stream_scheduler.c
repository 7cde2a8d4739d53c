#include "link/stream_scheduler.h"

#include "base/memory.h"
#include "base/units.h"
#include "link/recv_stream.h"

/* Within this time after bulk data, a small write is its tail and not interactive traffic. */
constexpr uint64_t BULK_HOLD_TIME_NS = 100 * MILLISECOND;
/* How long the flight limit stays in latency mode after interactive traffic. */
constexpr uint64_t INTERACTIVE_HOLD_TIME_NS = 3 * SECOND;
constexpr size_t MAX_INTERACTIVE_BYTES = 4 * KIB;
/* By how much the interactive streams together may exceed the flight limit. */
constexpr uint64_t INTERACTIVE_HEADROOM_BYTES = 64 * KIB;
constexpr uint64_t FRAMES_IN_FLIGHT = 4;
/* With the limiter's largest quantum and debt, this keeps a burst under --rate below 100 ms. */
constexpr uint64_t MAX_CATCH_UP_NS = 20 * MILLISECOND;

void stream_scheduler_init(struct stream_scheduler *scheduler, struct stream_table *table)
{
	*scheduler = (struct stream_scheduler){ .table = table };
	TAILQ_INIT(&scheduler->bulk_streams);
	TAILQ_INIT(&scheduler->deferred_streams);
	rate_client_init(&scheduler->rate_client, table->config->rate_limiter,
			 table->sequencer->task, MAX_CATCH_UP_NS);
}

void stream_scheduler_clear(struct stream_scheduler *scheduler)
{
	rate_client_clear(&scheduler->rate_client);
}

/* Pacing under --rate. */

void stream_scheduler_meter_unpaced(struct stream_scheduler *scheduler)
{
	rate_limiter_record_unpaced(scheduler->rate_client.limiter,
				    sequencer_pop_unmetered_bytes(scheduler->table->sequencer));
}

/* Whether `bytes` may be sent at once, ahead of the frames that wait for --rate. */
static bool try_borrow(struct stream_scheduler *scheduler, uint64_t bytes)
{
	const struct rate_limiter *limiter = scheduler->rate_client.limiter;

	if (limiter->rate == 0)
		return true;
	stream_scheduler_meter_unpaced(scheduler);
	return sequencer_get_output_size(scheduler->table->sequencer) <=
		       2 * rate_limiter_get_quantum(limiter) &&
	       rate_limiter_can_borrow(limiter, bytes);
}

/* Whether --rate allows one more frame, after which the caller calls meter_paced(). */
static bool poll_rate_limit(struct stream_scheduler *scheduler)
{
	const struct rate_limiter *limiter = scheduler->rate_client.limiter;

	if (limiter->rate == 0)
		return true;
	stream_scheduler_meter_unpaced(scheduler);
	/* Output that accumulated behind a blocked write would later leave in one burst. */
	return sequencer_get_output_size(scheduler->table->sequencer) <
		       rate_limiter_get_quantum(limiter) / 2 &&
	       rate_client_poll_quota(&scheduler->rate_client) > 0;
}

static void meter_paced(struct stream_scheduler *scheduler)
{
	rate_limiter_record_paced(scheduler->rate_client.limiter,
				  sequencer_pop_unmetered_bytes(scheduler->table->sequencer));
}

/* Scheduling. */

/* Sends the data of an interactive stream at once, and moves any other to `bulk_streams`. */
static void schedule_data(struct stream_scheduler *scheduler, struct send_stream *stream)
{
	struct sequencer *sequencer = scheduler->table->sequencer;
	const struct pipe *pipe = stream->base.pipe;
	size_t write_size = scheduler->table->config->limits->write_size;
	uint64_t now_ns = task_get_time(sequencer->task);

	while (stream->queue != &scheduler->bulk_streams && send_stream_can_send(stream)) {
		if (pipe_get_queued_bytes(pipe) > MAX_INTERACTIVE_BYTES ||
		    sequencer->bdp.bytes_in_flight >=
			    sequencer_get_flight_limit(sequencer) + INTERACTIVE_HEADROOM_BYTES ||
		    !try_borrow(scheduler, pipe->queue.size)) {
			send_stream_move_to_queue(stream, &scheduler->bulk_streams);
			return;
		}
		send_stream_send_data(stream, MIN(MAX_INTERACTIVE_BYTES, write_size));
		/* Latency mode costs throughput, and no user waits for a route announcement. */
		if (pipe->state == PIPE_OPEN && !pipe_info_is_internal(pipe->info) &&
		    now_ns - stream->last_bulk_ns > BULK_HOLD_TIME_NS) {
			scheduler->interactive_pipe_number = stream->base.pipe_number;
			sequencer->latency_mode_end_ns = now_ns + INTERACTIVE_HOLD_TIME_NS;
		}
	}
}

void stream_scheduler_process_pending(struct stream_scheduler *scheduler)
{
	struct stream_table *table = scheduler->table;
	struct stream *base;

	while (sequencer_can_send(table->sequencer) && (base = stream_table_pop_pending(table))) {
		if (base->direction == STREAM_RECV) {
			recv_stream_send_pending(base);
		} else if (base->state == STREAM_READY &&
			   (!TAILQ_EMPTY(&scheduler->deferred_streams) ||
			    !try_borrow(scheduler, 0))) {
			send_stream_defer_open(send_stream_from_base(base),
					       &scheduler->deferred_streams);
		} else if (send_stream_send_opening(send_stream_from_base(base))) {
			schedule_data(scheduler, send_stream_from_base(base));
			send_stream_send_control(send_stream_from_base(base));
		}
	}
}

/* Opens the next deferred stream. Returns false if there is none, or it must still wait. */
static bool send_deferred_open(struct stream_scheduler *scheduler)
{
	struct send_stream *stream = TAILQ_FIRST(&scheduler->deferred_streams);

	if (!stream || !sequencer_can_send(scheduler->table->sequencer) ||
	    !poll_rate_limit(scheduler))
		return false;
	send_stream_move_to_queue(stream, nullptr);
	if (send_stream_send_opening(stream))
		stream_mark_pending(&stream->base);
	meter_paced(scheduler);
	return true;
}

/* Sends one frame of the next bulk stream. Returns false if there is none, or the path is full. */
static bool send_bulk_frame(struct stream_scheduler *scheduler)
{
	struct sequencer *sequencer = scheduler->table->sequencer;
	struct send_stream *stream = TAILQ_FIRST(&scheduler->bulk_streams);
	size_t max_bytes = MIN(scheduler->table->config->limits->write_size, FRAME_MAX_DATA_SIZE);

	if (!stream || !sequencer_can_send(sequencer))
		return false;
	/* A bulk stream is not throttled because its own first bytes looked interactive. */
	if (scheduler->interactive_pipe_number == stream->base.pipe_number &&
	    pipe_get_queued_bytes(stream->base.pipe) > MAX_INTERACTIVE_BYTES) {
		scheduler->interactive_pipe_number = 0;
		sequencer->latency_mode_end_ns = 0;
	}
	if (sequencer->handshake->is_two_way) {
		uint64_t flight_limit = sequencer_get_flight_limit(sequencer);

		if (bdp_estimator_is_draining(&sequencer->bdp) ||
		    sequencer->bdp.bytes_in_flight >= flight_limit) {
			sequencer_handle_flight_limit(sequencer);
			return false;
		}
		max_bytes = MIN(max_bytes, flight_limit / FRAMES_IN_FLIGHT);
	}
	size_t quota = sequencer_get_bulk_quota(sequencer);

	max_bytes = MIN(max_bytes, quota);
	if (quota == 0) {
		sequencer->bdp.is_saturated = true;
		return false;
	}
	if (!poll_rate_limit(scheduler))
		return false;
	send_stream_send_data(
		stream, MIN(max_bytes, rate_limiter_get_quantum(scheduler->rate_client.limiter)));
	meter_paced(scheduler);
	stream_diagnose_window(&stream->base,
			       rate_limiter_is_limiting(scheduler->rate_client.limiter)
				       ? 0
				       : bdp_estimator_get_rate(&sequencer->bdp));
	stream->last_bulk_ns = task_get_time(sequencer->task);
	send_stream_move_to_queue(stream, send_stream_can_send(stream) ? &scheduler->bulk_streams
								       : nullptr);
	stream_mark_pending(&stream->base);
	return true;
}

void stream_scheduler_send_frames(struct stream_scheduler *scheduler)
{
	struct sequencer *sequencer = scheduler->table->sequencer;

	while (sequencer->backlog && poll_rate_limit(scheduler)) {
		sequencer_retransmit_frame(sequencer);
		meter_paced(scheduler);
	}
	send_stream_complete_flushed(scheduler->table);
	do
		stream_scheduler_process_pending(scheduler);
	while (send_deferred_open(scheduler) || send_bulk_frame(scheduler));
}
