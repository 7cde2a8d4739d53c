/* Packs the records of one tag into as few NOTICE or FEEDBACK datagrams as possible. */
#pragma once

#include "group/datagram_crypto.h"
#include "group/group_state.h"
#include "group/record.h"

struct record_batch;

/* Writes the fixed fields of a datagram, with their values at the time of sending. */
typedef void encode_fields_fn(struct record_batch *batch, struct writer *writer);

struct record_batch {
	struct group_state *group;
	struct encryptor encryptor;
	enum datagram_type type;
	const union udp_address *destination; /* set by the owner; nullptr for the group address */
	encode_fields_fn *encode_fields;
	struct task *flush_task; /* woken to call record_batch_flush_records() */
	size_t size;
	uint8_t records[MAX_RECORD_SIZE];
};

/* Initializes a zeroed `batch`, with a random tag. */
void record_batch_init(struct record_batch *batch, struct group_state *group,
		       enum datagram_type type, encode_fields_fn *encode_fields,
		       struct task *flush_task);
void record_batch_clear(struct record_batch *batch);

uint64_t record_batch_get_tag(const struct record_batch *batch);

/* Returns how many bytes of records fit in one datagram. A longer record is sent alone. */
size_t record_batch_get_capacity(const struct record_batch *batch);

/* Encodes `record` into the batch, after a flush if it does not fit. */
void record_batch_add_record(struct record_batch *batch, const struct record *record);

/* Sends a datagram, even if the batch is empty. */
void record_batch_send_datagram(struct record_batch *batch);

/* Sends a datagram unless the batch is empty. */
void record_batch_flush_records(struct record_batch *batch);
