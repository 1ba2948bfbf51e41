/* Times rtdefect_predict from a thread that Python did not make, as a C++ controller calls it. */
#include <pthread.h>
#include <rtdefect.h>

typedef struct {
  rtdefect_engine* engine;
  rtdefect_frame frame;
  int count, failures;
} Calls;

static void* call(void* argument) {
  Calls* calls = argument;
  rtdefect_verdict verdict;
  for (int i = 0; i < calls->count; ++i) {
    calls->failures += rtdefect_predict(calls->engine, &calls->frame, 1, &verdict) != RTDEFECT_OK;
  }
  return NULL;
}

int predict_many(rtdefect_engine* engine, const void* pixels, int side_px, int count) {
  Calls calls = {engine, {pixels, side_px, side_px, side_px, 8}, count, 0};
  pthread_t thread;
  pthread_create(&thread, NULL, call, &calls);
  pthread_join(thread, NULL);
  return calls.failures;
}
