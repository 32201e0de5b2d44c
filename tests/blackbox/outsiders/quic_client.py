"""aioquic as a client: `quic_client.py ADDRESS CA REQUEST…` sends each on a stream of its own."""

import asyncio
import json
import ssl
import sys

from aioquic.asyncio import connect
from aioquic.quic.configuration import QuicConfiguration
from cryptography import x509


async def exchange(connection, request):
    reader, writer = await connection.create_stream()
    writer.write(request.encode())
    writer.write_eof()
    head, body = (await reader.read()).decode().split("\r\n\r\n", 1)
    line, *fields = head.split("\r\n")
    headers = dict(field.split(": ", 1) for field in fields)
    return {"status": int(line.split()[1]), "headers": headers, "body": json.loads(body)}


async def main(address, ca, *requests):
    host, port = address.split(":")
    config = QuicConfiguration(alpn_protocols=["agtp"], verify_mode=ssl.CERT_NONE)
    tickets = []
    async with connect(
        host, int(port), configuration=config, session_ticket_handler=tickets.append
    ) as connection:
        with open(ca, "rb") as file:
            pinned = x509.load_pem_x509_certificate(file.read())
        assert connection._quic.tls._peer_certificate == pinned
        replies = await asyncio.gather(*(exchange(connection, each) for each in requests))
    print(json.dumps({"replies": replies, "tickets": len(tickets)}))


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 60))
