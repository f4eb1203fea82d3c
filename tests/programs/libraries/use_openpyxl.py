import openpyxl

book = openpyxl.Workbook()
book.active.append(["café", 3, "=B1*2"])
book.save("book.xlsx")
print(list(openpyxl.load_workbook("book.xlsx").active.values))
