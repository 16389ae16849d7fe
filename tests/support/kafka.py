"""librdkafka's built-in mock cluster, which serves the Kafka protocol on a loopback port."""

import ctypes
import json
from contextlib import contextmanager

from confluent_kafka import KafkaError, Producer, cimpl

_FIND_COORDINATOR_API_KEY = 10


class Broker:
    """A mock broker that runs until this object is garbage-collected."""

    def __init__(self, address=None):
        """With `address`, connects to that mock cluster instead of starting one."""
        cluster = {"bootstrap.servers": address} if address else {"test.mock.num.brokers": 1}
        self.producer = Producer({**cluster, "log_level": 0})
        (broker,) = self.producer.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def send(self, topic, *records, partition=0):
        for record in records:
            value = json.dumps(record).encode() if isinstance(record, dict) else record
            self.producer.produce(topic, value, partition=partition)
        assert self.producer.flush(10) == 0


@contextmanager
def run_broker_without_group_access():
    """Yields a broker that refuses every FindCoordinator request, as an ACL on groups does.

    The Python client has no API for a mock cluster's errors, so this calls librdkafka's.
    """
    library = ctypes.CDLL(cimpl.__file__)
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    client = ctypes.c_void_p(library.rd_kafka_new(0, None, None, ctypes.c_size_t(0)))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 1))
    errors = (ctypes.c_int * 1000)(*[KafkaError.GROUP_AUTHORIZATION_FAILED] * 1000)
    library.rd_kafka_mock_push_request_errors_array(
        cluster, _FIND_COORDINATOR_API_KEY, ctypes.c_size_t(len(errors)), errors
    )
    try:
        yield Broker(library.rd_kafka_mock_cluster_bootstraps(cluster).decode())
    finally:
        library.rd_kafka_mock_cluster_destroy(cluster)
        library.rd_kafka_destroy(client)
