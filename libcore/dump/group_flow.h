/* The flows of a sender to a group. Follows each receiver's progress, to find which one blocks. */
#pragma once

#include "dump/tracked_group.h"

/* Applies a PIECE datagram with the unwrapped `sequence`, and sets `parsed->is_repair`. */
void group_flow_handle_symbol(struct tracked_group *group, struct parsed_datagram *parsed,
			      uint64_t sequence);

/* Applies the `records` that `receiver` sent; nullptr stands for the sender. */
void group_flow_handle_records(struct tracked_group *group, struct tracked_receiver *receiver,
			       struct reader records);

/* Returns the pipe's name, or nullptr if it is unknown. */
const char *group_flow_get_name(const struct tracked_group *group, uint32_t pipe_number);

/* Accounts for the wait time of every flow until now, and closes the flows after a BYE. */
void group_flow_update_all(struct tracked_group *group);
