import pandas as pd

times = pd.date_range("2024-03-30", periods=96, freq="60min", tz="Europe/Paris")
pd.DataFrame({"time": times, "shop": list("abc") * 32, "sales": range(96)}).to_csv(
    "sales.csv.gz", index=False
)
sales = pd.read_csv("sales.csv.gz")
print(sales.groupby("shop").sales.agg(["sum", "mean"]).to_json(), times[-1])
