/* Stream-triggered MPI, with the names and arguments of HPE Cray MPICH, on top of any MPI library.
 * Link warpverbs::mpi. It needs no CUDA header and no nvcc. See docs/mpi.md.
 *
 * A `stream` is a cudaStream_t, or MPIX_STREAM_CPU. With a CUDA stream, no call waits for a peer.
 * Errors go to the error handler of the communicator or window, and MPI_Error_string names the
 * cause. */
#ifndef WARPVERBS_MPIX_H
#define WARPVERBS_MPIX_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming,modernize-use-using,performance-no-int-to-ptr) */

typedef struct MPIX_Queue_s* MPIX_Queue;
#define MPIX_QUEUE_NULL ((MPIX_Queue)0)

/* The calling thread in place of a CUDA stream, for host memory: a start takes effect at once, and
 * a wait blocks. It needs no GPU. NULL is CUDA's default stream. */
#define MPIX_STREAM_CPU ((void*)-1)

/* For the `assert` of MPI_Win_start: MPI_Put is then deferred until MPIX_Win_complete_stream. */
#define MPIX_MODE_STREAM (1 << 24)

/* Local. The first queue on a GPU loads kernels, so create it before anything waits on a stream. */
int MPIX_Create_queue(void* stream, MPIX_Queue* queue);

/* An error, which leaves the queue as it was, unless all its operations have completed. */
int MPIX_Free_queue(MPIX_Queue queue);

/* Describe a message, which the next MPIX_Enqueue_start triggers. Enqueued sends match only
 * enqueued receives, by communicator, source and tag, in order. There are no wildcards.
 *
 * Complete `*request` with any MPI_Wait or MPI_Test call, or pass NULL for no request. */
int MPIX_Enqueue_send(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                      MPI_Comm comm, MPIX_Queue queue, MPI_Request* request);
int MPIX_Enqueue_recv(void* buf, int count, MPI_Datatype datatype, int source, int tag,
                      MPI_Comm comm, MPIX_Queue queue, MPI_Request* request);

/* When the stream gets here, everything enqueued since the last start begins. */
int MPIX_Enqueue_start(MPIX_Queue queue);

/* Holds the stream until everything that was started has completed. */
int MPIX_Enqueue_wait(MPIX_Queue queue);

/* MPI_Win_post, MPI_Win_complete and MPI_Win_wait in stream order. A post and its wait take the
 * same stream. */
int MPIX_Win_post_stream(MPI_Group group, MPI_Win win, void* stream);
int MPIX_Win_complete_stream(MPI_Win win, void* stream);
int MPIX_Win_wait_stream(MPI_Win win, void* stream);

/* NOLINTEND(readability-identifier-naming,modernize-use-using,performance-no-int-to-ptr) */

#ifdef __cplusplus
}
#endif

#endif
