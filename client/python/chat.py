"""Streams one answer from Weft over gRPC: python chat.py HOST:PORT MESSAGE

The server describes its own messages, so this needs no generated code, only
`pip install grpcio grpcio-reflection`. It sends WEFT_API_KEY if that is set.
"""

import argparse
import os
import sys
from pathlib import Path

import grpc
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", metavar="HOST:PORT")
    parser.add_argument("message", metavar="MESSAGE")
    parser.add_argument("--tls", action="store_true", help="each of the other flags implies it")
    for name in "ca-certs", "client-certfile", "client-keyfile":
        parser.add_argument(f"--ssl-{name}", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if arguments.ssl_client_keyfile and not arguments.ssl_client_certfile:
        parser.error("--ssl-client-keyfile needs --ssl-client-certfile")
    return arguments


def open_channel(arguments: argparse.Namespace) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0)]
    certificate = arguments.ssl_client_certfile
    files = [arguments.ssl_ca_certs, arguments.ssl_client_keyfile or certificate, certificate]
    if not arguments.tls and not any(files):
        return grpc.insecure_channel(arguments.address, options)
    credentials = grpc.ssl_channel_credentials(*(file and file.read_bytes() for file in files))
    return grpc.secure_channel(arguments.address, credentials, options)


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
    key = os.environ.get("WEFT_API_KEY")
    metadata = [("authorization", f"Bearer {key}")] if key else []
    for response in generate_stream(request, timeout=120, metadata=metadata):
        print(response.choices[0].text, end="", flush=True)
    print()


if __name__ == "__main__":
    command = parse_arguments()
    try:
        with open_channel(command) as connection:
            print_answer(connection, command.message)
    except OSError as error:
        sys.exit(f"error: {error}")
    except grpc.RpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")
