"""Streams one answer from Weft over gRPC: python chat.py HOST:PORT MESSAGE

The server describes its own messages, so this needs no generated code, only
`pip install grpcio grpcio-reflection`.
"""

import sys

import grpc
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def print_answer(channel: grpc.Channel, message: str) -> None:
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName("weft.v1.Inference").methods_by_name["GenerateStream"]
    request_class = message_factory.GetMessageClass(method.input_type)
    response_class = message_factory.GetMessageClass(method.output_type)
    generate_stream = channel.unary_stream(
        "/weft.v1.Inference/GenerateStream",
        request_class.SerializeToString,
        response_class.FromString,
    )

    request = request_class(
        chat={"messages": [{"role": "user", "content": message}]},
        sampling={"temperature": 0},
        stopping={"max_tokens": 64},
    )
    for response in generate_stream(request, timeout=120):
        print(response.choices[0].text, end="", flush=True)
    print()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as connection:
            print_answer(connection, sys.argv[2])
    except grpc.RpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")
