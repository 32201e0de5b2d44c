import unittest

from agtp_host import Refusal
from agtp_host.testing import FakeAgent

from handlers.hotel import free, reserve


class HotelTest(unittest.TestCase):
    def test_a_freed_room_can_be_held_again(self):
        hotel = FakeAgent(settings={"rooms": 1})
        self.assertEqual(hotel.run(reserve, {"nights": 2}), {"id": 1, "price": 180})
        with self.assertRaises(Refusal):
            hotel.run(reserve, {"nights": 1})
        hotel.run(free, {"id": 1})
        self.assertEqual(hotel.run(reserve, {"nights": 1})["id"], 2)
        self.assertEqual(list(hotel.reminders), ["hold 2"])

    def test_a_failed_turn_keeps_nothing(self):
        hotel = FakeAgent()
        with self.assertRaises(KeyError):
            hotel.run(reserve, {})
        self.assertEqual((hotel.state, hotel.reminders), ({}, {}))
