# The Toolbox configuration, for both `scripts/demo` and `docker compose up`.

kind: source
name: hotel-db
type: postgres
host: ${DB_HOST}
port: ${DB_PORT}
database: ${DB_NAME}
user: ${DB_USER}
password: ${DB_PASSWORD}

# The searches use strpos and not LIKE, so that % and _ are plain characters.
---
kind: tool
name: search-hotels-by-name
type: postgres-sql
source: hotel-db
description: Find hotels by name, cheapest first. Rates are in Swiss francs.
annotations: {readOnlyHint: true}
parameters:
  - {name: name, type: string, description: The hotel's name or a part of it.}
statement: |
  SELECT id, name, location, price_tier, nightly_rate, rooms FROM hotels
  WHERE strpos(name_key, (SELECT fold($1))) > 0
  ORDER BY nightly_rate, id
---
kind: tool
name: search-hotels-by-location
type: postgres-sql
source: hotel-db
description: Find the hotels in a Swiss city, cheapest first. Rates are in Swiss francs.
annotations: {readOnlyHint: true}
parameters:
  - {name: location, type: string, description: "The city's English name, such as Basel or Geneva."}
statement: |
  SELECT id, name, location, price_tier, nightly_rate, rooms FROM hotels
  WHERE strpos(location_key, (SELECT fold($1))) > 0
  ORDER BY nightly_rate, id
---
kind: tool
name: search-hotels-by-tier
type: postgres-sql
source: hotel-db
description: Find the hotels of one price tier in a Swiss city, cheapest first. Rates are in Swiss francs.
annotations: {readOnlyHint: true}
parameters:
  - name: price_tier
    type: string
    description: One of Budget, Midscale, Upscale, Luxury.
    # An unknown tier is an error. No rows would read as "this city has no such hotel".
    allowedValues: ['(?i)^\s*(budget|midscale|upscale|luxury)\s*$']
  - {name: location, type: string, description: "The city's English name, such as Basel or Geneva."}
statement: |
  SELECT id, name, location, price_tier, nightly_rate, rooms FROM hotels
  WHERE lower(price_tier) = (SELECT fold($1)) AND strpos(location_key, (SELECT fold($2))) > 0
  ORDER BY nightly_rate, id
---
kind: tool
name: book-hotel
type: postgres-sql
source: hotel-db
description: Book one room for a guest. The answer says what was booked, or why nothing was.
annotations: {readOnlyHint: false, destructiveHint: false}
parameters:
  - {name: hotel_id, type: integer, description: The hotel's id from a search.}
  - {name: guest, type: string, description: The guest's user name.}
  - {name: check_in, type: string, description: The day of arrival as YYYY-MM-DD.}
  - {name: check_out, type: string, description: The day of departure as YYYY-MM-DD.}
statement: SELECT * FROM book_hotel($1, $2, $3, $4)
---
kind: tool
name: change-booking-dates
type: postgres-sql
source: hotel-db
description: Move one of a guest's bookings to other dates. The answer says what changed, or why nothing did.
parameters:
  - {name: booking_id, type: integer, description: The booking's id.}
  - {name: guest, type: string, description: The guest's user name.}
  - {name: check_in, type: string, description: The new day of arrival as YYYY-MM-DD.}
  - {name: check_out, type: string, description: The new day of departure as YYYY-MM-DD.}
statement: SELECT * FROM change_booking_dates($1, $2, $3, $4)
---
kind: tool
name: cancel-booking
type: postgres-sql
source: hotel-db
description: Cancel one of a guest's bookings. The answer says what was cancelled, or why nothing was.
parameters:
  - {name: booking_id, type: integer, description: The booking's id.}
  - {name: guest, type: string, description: The guest's user name.}
statement: SELECT * FROM cancel_booking($1, $2)
---
kind: tool
name: list-my-bookings
type: postgres-sql
source: hotel-db
description: List a guest's bookings by date, cancelled ones included.
annotations: {readOnlyHint: true}
parameters:
  - {name: guest, type: string, description: The guest's user name.}
statement: |
  SELECT b.id AS booking_id, h.name AS hotel, h.location, b.room, b.check_in, b.check_out, b.status
  FROM bookings b JOIN hotels h ON h.id = b.hotel_id
  WHERE b.guest = $1
  ORDER BY b.check_in, b.id
---
kind: tool
name: list-all-bookings
type: postgres-sql
source: hotel-db
description: List every guest's bookings. For staff only.
annotations: {readOnlyHint: true}
statement: |
  SELECT b.id AS booking_id, b.guest, h.name AS hotel, h.location, b.room, b.check_in, b.check_out, b.status
  FROM bookings b JOIN hotels h ON h.id = b.hotel_id
  ORDER BY b.id
---
kind: tool
name: list-past-stays
type: postgres-sql
source: hotel-db
description: List every past stay in every hotel, with what was paid in Swiss francs. For staff only.
annotations: {readOnlyHint: true}
statement: SELECT * FROM past_stays
---
kind: toolset
name: hotel-management
tools: [search-hotels-by-name, search-hotels-by-location, search-hotels-by-tier]
---
kind: toolset
name: booking-system
tools: [book-hotel, change-booking-dates, cancel-booking]
---
kind: toolset
name: my-bookings
tools: [list-my-bookings]
---
kind: toolset
name: admin
tools: [list-all-bookings, list-past-stays]
