"""From meters to groups, and from shares to each customer's tariff."""
